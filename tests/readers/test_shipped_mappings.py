"""Tools whose output is read by a shipped mapping. The figures are made up."""

import json

import pytest

from pipeline.readers.plain_table.look_up.shipped import shipped_mappings
from tests.support.own_results import column

NSYS = "Time (%),Total Time (ns),Instances,Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),Name\n"
ROCPROF = '"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n'
CUTLASS = (
    "Problem,Provider,OperationKind,Operation,Disposition,Status,m,n,k,A,cta_m,stages,Flops,Runtime,GB/s,GFLOPs\n"
    "1,CUTLASS,gemm,small,passed,success,64,64,32,f16:row,64,3,262144,0.05,78.1,21.5\n"
    "1,CUTLASS,gemm,wrong,incorrect,success,64,64,32,f16:row,128,3,262144,0.02,195.3,53.7\n"
    "1,CUTLASS,gemm,large,not_verified,success,64,64,32,f16:row,256,4,262144,0.04,97.7,26.8\n"
)
NVBENCH = (
    "Benchmark,Device,Device Name,N (pow2),N,Skipped,Samples,CPU Time (sec),Noise,GPU Time (sec),Noise,"
    "Samples,Batch GPU (sec)\n"
    "blend,0,NVIDIA L4,2^3,8,No,900,3.1e-05,0.4,1.25e-05,0.02,1800,9.5e-06\n"
)
TRITONBENCH = (
    "(M, N);torch_mix-latency;mine-latency;mine-accuracy\n(8, 8);0.04;0.02;1.0\n(9, 9);0.08;0.01;0.0\n"
)
STATS = {"min": 0.001, "max": 0.002, "mean": 0.0012, "stddev": 0.0001, "rounds": 5, "median": 0.0011}
PYTEST = {
    "machine_info": {},
    "commit_info": {},
    "benchmarks": [{"fullname": "t.py::test_add[8]", "params": {"n": 8}, "stats": STATS}],
    "datetime": "2026-01-02T03:04:05",
}
SUFFIXED = "N,A-GB/s,B-GB/s,A-GB/s-min,A-TFlops,B-TFlops,A-CV\n"
SUFFIXED += "8.000000,6.500000,7.250000,5.100000,0.500000,0.750000,0.020000\n"
FILES = [
    (
        "Nsight Systems",
        f'Processing [a.sqlite]\n{NSYS}100.0,5000,2,2500.0,2400.0,2000,3000,7.1,"add<int, 2>"\n',
        [2500],
    ),
    ("Nsight Systems", NSYS.replace("(ns)", "(us)") + "100.0,5.0,2,2.5,2.4,2,3,0.1,add\n", [2500]),
    (
        "Nsight Systems",
        "Time(%),Total Time (ns),Instances,Average,Minimum,Maximum,Name\n9,50,2,25,20,30,add\n",
        [25],
    ),
    (
        "Nsight Systems API summary",
        NSYS.replace("Instances", "Num Calls") + "9,50,2,25,24,20,30,1,cudaMalloc\n",
        [],
    ),
    ("rocprof", f'{ROCPROF}"add(float*, int)",2,5000,2500,90.0\nhipMemcpy,1,555,555,10.0\n', [2500]),
    (
        "rocprof-compute",
        'Kernel_Name,Count,Sum(us),Mean(us),Median(us),Pct\n"add(a, \nb)",2.0,5,2.5,2.4,100\n',
        [2500],
    ),
    (
        "FlashInfer benchmarks",
        "routine,median_time,std_time,tflops,tb_per_sec,backend,top_k,m,top_k,repro_command\n"
        "mm_fp4,0.0125,0.001,80.5,0.7,cudnn,,512,,python3 run.py --m 512\n",
        [12_500],
    ),
    ("CUTLASS profiler", CUTLASS, [50_000, None, 40_000]),
    (
        "AITER",
        "gfx,M,N,K,splitK,us,kernelName,tflops,bw,errRatio\ngfx942,8,8,8,0,5.2,tile,3.2,116.58,0.0\n",
        [5200],
    ),
    (
        "AITER",
        "token,model_dim,inter_dim,us1,kernelName1,us2,kernelName2,us\n4,8,8,1.5,up,2.5,down,4.0\n",
        [4000],
    ),
    (
        "PyTorch TunableOp",
        "Validator,PT_VERSION,2.5.0\nGemmTunableOp_Half_NN,nn_8_8_8,Default,0.0135\n",
        [13_500],
    ),
    ("NVBench CSV", NVBENCH, [12_500, 9500]),
    ("pytest-benchmark", PYTEST, [1_200_000]),
    ("tritonbench", TRITONBENCH, [40_000, 20_000, 80_000, None]),
    ("tritonbench", TRITONBENCH.replace(".", ","), [40_000, 20_000, 80_000, None]),
    (
        "tritonbench",
        TRITONBENCH.replace("(", '"(').replace(")", ')"').replace(";", ","),
        [40_000, 20_000, 80_000, None],
    ),
    ("tritonbench", "(B, H, M, D);a-latency\n(1, 2, 8, 8);0.04\n", [40_000]),
    ("tritonbench", "x_val;hw_roofline;a-latency;Notes\n8;989.0;0.04;warm\n", [40_000]),
    ("tritonbench", "n;a-tflops;b-tflops\n8;1.5;2.5\n", [None, None]),
    (
        "PyTorch dynamo benchmarks",
        "dev,name,batch_size,speedup,abs_latency\ncuda,a,8,1.4,12.5\ncuda,b,8,0,0\n",
        [12_500_000, None],
    ),
    ("Triton with suffixes", SUFFIXED, [None, None]),
]


def ingest(ledger, content, name="host/out.csv"):
    (file,) = ledger.ingest(ledger.write(name, content)).files
    return file


def parameters(ledger):
    return list(map(json.loads, column(ledger, "parameters")))


@pytest.mark.parametrize(("tool", "content", "times"), FILES, ids=[tool for tool, *_ in FILES])
def test_a_tools_file_is_read_with_no_flag(ledger, tool, content, times):
    file = ingest(ledger, content)
    assert (file.read_as.partition(";")[0], file.warnings) == (tool, [])
    assert column(ledger, "latency_ns") == times


def test_every_shipped_mapping_has_a_file_here():
    assert {shipped.name for shipped in shipped_mappings()} == {tool for tool, *_ in FILES}


def test_a_profilers_time_has_a_timer_of_its_own(ledger):
    ingest(ledger, FILES[0][1])
    assert column(ledger, "timer") == ["profiler"]


def test_long_kernel_names_that_differ_at_the_end_are_two_problems(ledger):
    ingest(ledger, ROCPROF + "".join(f"{'x' * 300}{end},1,5,5,50\n" for end in "ab"))
    assert len(set(column(ledger, "problem"))) == 2


def test_cutlass_kernels_are_implementations_of_one_gemm(ledger):
    ingest(ledger, CUTLASS)
    assert column(ledger, "implementation") == ["small", "wrong", "large"]
    assert parameters(ledger) == [{"m": 64, "n": 64, "k": 32, "a": "f16:row"}] * 3


def test_a_cutlass_disposition_is_the_verdict(ledger):
    ingest(ledger, CUTLASS)
    verdicts = [(run["status"], "unchecked" in run["flags"]) for run in ledger.rows()]
    assert verdicts == [("passed", False), ("incorrect_numerical", False), ("passed", True)]


def test_only_nvbenchs_axes_are_parameters(ledger):
    ingest(ledger, NVBENCH)
    assert parameters(ledger) == [{"n": 8}] * 2
    assert column(ledger, "samples") == [900, 1800]


def test_a_skipped_nvbench_state_is_one_reject(ledger):
    file = ingest(ledger, NVBENCH + "blend,0,NVIDIA L4,2^4,16,Yes,,,,,,,\n")
    assert [reject.reason for reject in file.rejects] == ["skipped"]


def test_tritonbenchs_operator_is_in_its_files_name(ledger):
    ingest(ledger, TRITONBENCH, "host/op_layer_norm_x8k2_q0z.csv")
    assert set(column(ledger, "problem")) == {"layer_norm"}


def test_suffixes_give_each_provider_its_rates(ledger):
    ingest(ledger, SUFFIXED)
    assert column(ledger, "implementation") == ["A", "B"]
    assert sorted(column(ledger, "value", "measurements")) == [0.5, 0.75, 6.5, 7.25]


def test_an_axis_of_unround_values_stays_a_parameter(ledger):
    header, row = NVBENCH.replace("N (pow2),N", "Entropy,N").splitlines()
    ingest(ledger, "\n".join([header, row.replace("2^3", "0.544"), row.replace("2^3", "0.201"), ""]))
    assert {each["entropy"] for each in parameters(ledger)} == {"0.544", "0.201"}


@pytest.mark.parametrize(
    "text", ["kernel,time_ms,read-GB/s\nadd,2,80.5\n", "kernel;n;gpu-latency;unit\nadd;8;2;ms\n"]
)
def test_a_users_own_table_with_a_hyphen_is_no_tools(ledger, text):
    assert ingest(ledger, text).read_as.startswith("time:")
    assert column(ledger, "latency_ns") == [2e6]


def test_a_hyphen_alone_does_not_make_a_table_tritonbenchs(ledger):
    assert "has no unit" in ingest(ledger, "size,kernel-latency\n8,40.5\n").error


def test_a_function_among_a_tests_parameters_is_known_by_the_tests_id(ledger):
    params = {"n": 8, "f": "UNSERIALIZABLE[<function add at 0x7f00aa>]"}
    case = {"fullname": "t.py::test_op[add-8]", "param": "add-8", "params": params, "stats": STATS}
    ingest(ledger, PYTEST | {"benchmarks": [case]}, "host/out.json")
    assert parameters(ledger) == [{"n": 8, "param": "add-8"}]
