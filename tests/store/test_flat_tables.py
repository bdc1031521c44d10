import json

import pytest

from pipeline.shipped import SAMPLES
from tests.support import measured
from tests.support.repository import sample_repository
from tests.support.results import GPU, evaluation, read, sweep

JOINED = """
    SELECT count(*) AS n FROM runs JOIN workloads USING (workload_digest)
    JOIN implementations USING (implementation_digest) JOIN environments USING (environment_digest)
"""


def answer(ledger, sql):
    return [tuple(row.values()) for row in ledger.cli("query", sql, "--json").json]


@pytest.fixture
def filled(ledger, small_segments):
    ledger.sync(sample_repository(ledger.folder / "upstream").path, history=True)
    ledger.ingest(
        SAMPLES / "captures/h100-kernels.json", ledger.write("level1_a/eval_results.json", evaluation())
    )
    return ledger


def test_each_run_joins_one_row_of_each_flat_table(filled):
    assert answer(filled, JOINED) == [(len(filled.table()),)]


def test_a_workload_has_its_shapes_types_and_bytes(filled):
    sql = "SELECT shapes, dtypes, dtype, input_bytes, flops FROM workloads WHERE operation = 'softmax_rows'"
    assert ([[32, 128]], ["fp32"], "fp32", 16_384, None) in answer(filled, sql)


def test_an_environment_has_its_software_and_joins_the_hardware_table(filled):
    sql = "SELECT DISTINCT gpu, memory_bandwidth FROM environments JOIN gpus USING (gpu) WHERE driver NOTNULL"
    assert answer(filled, sql) == [("NVIDIA H100 80GB HBM3", 3_352_000_000_000)]


def test_a_gpu_has_its_peaks_each_with_a_source(filled):
    sql = "SELECT peak_tflops['bf16'], peak_sources['bf16'] FROM gpus WHERE gpu = 'NVIDIA H100 80GB HBM3'"
    ((peak, source),) = answer(filled, sql)
    assert round(peak) == 989 and "data sheet" in source


def test_an_implementation_has_the_digest_of_its_source(filled):
    sql = """SELECT DISTINCT source_digest = problem_digest
             FROM runs JOIN implementations USING (implementation_digest) WHERE source = 'kernelbench'"""
    assert answer(filled, sql) == [(True,)]


def test_samples_are_in_their_sources_order_in_nanoseconds(ledger):
    ledger.ingest(ledger.write("lab/a.csv", "kernel,trial,time_us\nk,1,3\nk,2,1.5\nk,3,2\n"))
    assert read(ledger.store, "samples", "number, time_ns") == [(0, 3000), (1, 1500), (2, 2000)]


def test_a_gemm_is_the_same_from_a_table_and_from_a_tuning_log(ledger):
    ledger.ingest(
        ledger.write("a/s.csv", f"kernel,gpu,dtype,M,N,K,mean_us\nsgemm,{GPU},float32,32,1024,512,9\n")
    )
    ledger.ingest(SAMPLES / "captures/h100-tune.json")
    sql = "SELECT DISTINCT operation, dtype, flops = 2.0 * m * n * k FROM workloads WHERE dtype = 'fp32'"
    assert answer(ledger, sql) == [("gemm", "fp32", True)]


@pytest.mark.parametrize(
    ("title", "axes", "work"),
    [
        ("gemm", {"rows": 1, "inner": 3, "columns": 2}, ("gemm", 1, 2, 3)),
        ("matmul", {"size": 8}, ("gemm", 8, 8, 8)),
        ("gemm_relu", {"m": 1, "n": 2, "k": 3}, ("gemm_relu", None, None, None)),
        ("gemm", {"batch": 2, "m": 1, "n": 2, "k": 3}, ("batched_gemm", None, None, None)),
        ("kernel", {"m": 1, "n": 2, "k": 3}, ("kernel", None, None, None)),
    ],
)
def test_only_a_plain_product_is_a_gemm(ledger, title, axes, work):
    ledger.ingest(
        ledger.write(
            "a/s.csv", f"op,{','.join(axes)},mean_us\n{title},{','.join(map(str, axes.values()))},9\n"
        )
    )
    assert answer(ledger, "SELECT operation, m, n, k FROM workloads") == [work]


@pytest.mark.parametrize(
    ("name", "shapes", "sizes"),
    [
        ("1_Square_matrix_multiplication_", "(n, n), (n, n)", (4, 4, 4)),
        ("17_Matmul_with_transposed_B", "(M, K), (N, K)", (1, 2, 3)),
        ("1_Matmul_for_upper_triangular_matrices", "(n, n), (n, n)", (None, None, None)),
    ],
)
def test_a_kernelbench_problem_that_is_a_plain_product_has_its_sizes(ledger, name, shapes, sizes):
    constants = "M = 1\nN = 2\nK = 3" if "M" in shapes else "n = 4"
    inputs = shapes.replace("(", "torch.rand(")
    source = (
        f"import torch\n{constants}\nclass Model(torch.nn.Module):\n    def forward(self, a, "
        f"b):\n        return a @ b\ndef get_inputs():\n    return [{inputs}]\n"
    )
    measured.evaluation(
        ledger,
        "run",
        {name.partition("_")[0]: 1.0},
        problems=ledger.write(f"problems/{name}.py", source).parent,
    )
    assert answer(ledger, "SELECT m, n, k FROM workloads") == [sizes]


def test_runs_have_the_time_of_their_receipt(ledger):
    ledger.ingest(ledger.write("lab/a.csv", sweep(2)))
    assert set(ledger.table()["ingested_at"]) == set(ledger.table("inputs")["ingested_at"])


def test_each_metric_has_one_standard_unit(ledger):
    for name, column in (("a", "bandwidth_tb_per_s"), ("b", "bandwidth_gb_per_s")):
        ledger.ingest(ledger.write(f"lab/{name}.csv", f"op,mean_ms,{column}\nk{name},1,2\n"))
    rows = sorted(read(ledger.store, "measurements", "metric, standard_unit, standard_value"))
    assert rows == [("bandwidth", "gb_per_s", 2), ("bandwidth", "gb_per_s", 2000)]


def test_each_operation_has_a_name_of_its_own_in_the_tables_and_in_every_bundle(filled):
    for precision in ("fp16", "bf16"):
        filled.ingest(filled.write(f"{precision}/a.csv", "kernel,mean_ms\nk,1\n"), precision=precision)
    operations = filled.table("resources").filter(kind="OperationSpec")["manifest"]
    stored = {json.loads(text)["metadata"]["name"]: json.loads(text)["spec"] for text in operations}
    bundled = [
        op for path in filled.store.glob("bundles/*/*") for op in json.loads(path.read_text())["operations"]
    ]
    assert len(stored) == len(operations)
    assert all(stored[operation["metadata"]["name"]] == operation["spec"] for operation in bundled)
