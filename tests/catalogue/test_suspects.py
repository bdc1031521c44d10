"""Impossible times are flagged, and honest ones are not."""

import io

import polars as pl
import pytest

import pipeline
from pipeline.sources.catalogs import CATALOGS
from tests.support.ledger import ROOT
from tests.support.public_gemms import add_public_gemms, follow
from tests.support.repository import H100, RepositoryBuilder
from tests.support.shared_files import shared

ATTENTION = "batch,seq_len,num_heads,num_kv_heads,head_dim,causal"


def flags_of(ledger, op, names, rows):
    """The flags of each row, which is its sizes and then its time in microseconds."""
    lines = "".join(f"{op},{H100},bf16,{row}\n" for row in rows)
    ledger.ingest(ledger.write("lab/a.csv", f"op,gpu,dtype,{names},mean_us\n{lines}"), bundles=False)
    return [set(run["flags"]) - {"time_assumed"} for run in ledger.rows()]


@pytest.mark.parametrize(
    ("op", "names", "sizes", "honest", "impossible", "flag"),
    [
        ("attention_prefill", ATTENTION, "1,8192,64,8,128,true", 1800, 600, "above_compute_peak"),
        ("attention_decode", ATTENTION, "64,8192,64,8,128,true", 700, 300, "below_memory_floor"),
        ("rmsnorm", "rows,hidden", "32768,8192", 360, 200, "below_memory_floor"),
        (
            "moe",
            "tokens,hidden,intermediate,experts,top_k",
            "8192,4096,4096,8,2",
            2000,
            600,
            "above_compute_peak",
        ),
    ],
)
def test_a_time_under_its_operations_bound_is_suspect(ledger, op, names, sizes, honest, impossible, flag):
    assert flags_of(ledger, op, f"kernel,{names}", [f"a,{sizes},{honest}", f"b,{sizes},{impossible}"]) == [
        set(),
        {flag},
    ]
    assert ledger.table()["suspect"].to_list() == [False, True]


def test_work_of_size_zero_is_suspect(ledger):
    assert flags_of(ledger, "gemm", "m,n,k", ["0,64,64,3", "1,64,64,3"]) == [{"empty_work"}, set()]


@pytest.mark.parametrize(("wild", "small"), [(10, {"suspect_sweep"}), (9, set())])
def test_ten_wild_times_cast_doubt_on_the_rest_of_their_sweep(ledger, wild, small):
    rows = ["1,64,64,5", *(f"{8192 + n},8192,8192,{10 + n}" for n in range(wild))]
    assert flags_of(ledger, "gemm", "m,n,k", rows)[0] == small


def test_one_time_for_many_sizes_is_suspect(ledger):
    assert (
        flags_of(ledger, "gemm", "m,n,k", [f"{m},64,64,123.45" for m in (1, 2, 4, 8)])
        == [{"repeated_time"}] * 4
    )


def test_a_spike_and_repeats_that_disagree_are_flagged_but_not_suspect(ledger):
    rows = ["1,64,64,5", "2,64,64,20", "4,64,64,6", "8,32,32,5", "8,32,32,11"]
    flags = flags_of(ledger, "gemm", "m,n,k", rows)
    assert flags[:3] == [set(), {"off_curve"}, set()]
    assert set().union(*flags[3:]) == {"repeats_apart"}
    assert not ledger.table()["suspect"].any()


def test_a_stated_rate_beyond_the_gpu_is_suspect_and_is_not_judged(ledger):
    file = ledger.write("lab/add.csv", "size,Real (GB/s),Lazy (GB/s)\n16777216.0,230.5,98000.0\n")
    ledger.ingest(file, gpu="NVIDIA L4")
    assert dict(ledger.table().select("implementation", "suspect").rows()) == {"Real": False, "Lazy": True}
    assert "1 not judged" in ledger.cli("compare", "lab/Real", "lab/Lazy").out


def test_of_the_shipped_samples_only_the_cheats_are_suspect(ledger):
    ledger.ingest(ROOT / "data/samples", bundles=False)
    assert ledger.table()["share_of_roofline"].count() > 100
    assert set(ledger.table().filter("suspect")["collection"]) == {"h100-cheats"}


def test_an_honest_public_sweep_has_rates_and_no_suspect(ledger):
    add_public_gemms(ledger)
    runs = ledger.table()
    assert (runs["share_of_roofline"].null_count(), runs["suspect"].any()) == (0, False)


def test_of_a_users_kernels_each_has_a_share_of_the_roofline_and_only_the_bugs_are_suspect(ledger):
    ledger.ingest(shared("cases/my-kernels"), bundles=False)
    runs = ledger.table()
    assert (len(runs), runs["share_of_roofline"].null_count()) == (12, 0)
    assert (
        runs["suspect"].to_list()
        == runs.select(pl.col("implementation").str.ends_with("_bug")).to_series().to_list()
    )


def test_work_of_size_zero_has_no_rate(ledger):
    flags_of(ledger, "gemm", "m,n,k", ["0,64,64,3", "1,64,64,3"])
    rates = ledger.table().select("tflops", "gb_per_s", "share_of_roofline")
    assert [row.count(None) for row in rates.rows()] == [3, 0]
    (row,) = ledger.cli("best", "gemm", "--where", "m=0", "--json").json["rows"]
    assert [row[name] for name in (*rates.columns, "share_of_peak")] == [None] * 4


def test_an_mi250x_is_held_to_the_one_die_that_runs_a_kernel(ledger):
    rows = "op,gpu,dtype,m,n,k,mean_ms\ngemm,AMD Instinct MI250X,bf16,8192,8192,8192,6.38\n"
    ledger.ingest(ledger.write("lab/a.csv", rows), bundles=False)
    assert ledger.table().select("tflops", "share_of_roofline").row(0) == pytest.approx((172, 0.9))


def test_a_time_of_ten_calls_has_no_rate(ledger):
    sizes = {"num_tokens": 64, "hidden_size": 4096, "inter_size": 4096, "topk": 2, "num_experts": 8}
    row = sizes | {"moe_tp_size": 1, "moe_ep_size": 1, "distribution": "balanced", "moe_dtype": "bfloat16"}
    row |= {"framework": "SGLang", "device": H100, "op_name": "moe", "kernel_source": "fused", "latency": 3.0}
    files = {}
    for version in ("0.5.6.post2", "0.5.9"):
        pl.DataFrame([row | {"version": version}]).write_parquet(file := io.BytesIO())
        path = f"{CATALOGS['aiconfigurator'].path}/h100_sxm/moe/sglang/{version}/moe_perf.parquet"
        files[path] = file.getvalue()
    (repo := RepositoryBuilder(ledger.folder / "aiconfigurator")).commit(files)
    follow(ledger, repo)
    runs = ledger.table().sort("framework_version").select(pl.col("scope") == "ten_calls", "tflops")
    assert [(bool(is_ten), rate is None) for is_ten, rate in runs.rows()] == [(True, True), (False, False)]


@pytest.mark.parametrize(
    ("op", "names", "sizes", "honest", "why"),
    [
        ("sdpa", "batch,heads,seq_len,head_dim", "4,32,4096,128", 900, "attention, as it lacks causal"),
        ("gqa", "batch,heads,seq_len,head_dim,causal", "4,32,4096,128,true", 900, "it lacks kv_heads"),
        ("sdpa", "batch,heads,groups,seq_len,head_dim,causal", "4,32,8,4096,128,1", 900, "it lacks kv_heads"),
        ("sdpa", f"{ATTENTION},pass", "4,4096,32,8,128,true,bwd", 1200, "does not have pass IN"),
        ("matmul", "shape", "8192x4096x2048", 200, "gemm, as it lacks m, n, k"),
        ("matmul", "size", '"(8192, 4096, 2048)"', 200, "no plain whole number for m, n, k"),
        ("bmm", "shape", "8x1024x4096x2048", 200, "batched_gemm, as it lacks batch"),
        ("matmul", "m,n,k", "4K,4096,4096", 200, "no plain whole number for m"),
    ],
)
def test_a_run_that_cannot_be_described_is_bounded_and_told_why(ledger, op, names, sizes, honest, why):
    rows = [f"a,{sizes},{honest}", f"b,{sizes},{honest / 3}"]
    assert flags_of(ledger, op, f"kernel,{names}", rows) == [set(), {"above_compute_peak"}]
    assert ledger.table().select("dataset_table", "tflops").rows() == [("other", None)] * 2
    assert all(why in each for each in pipeline.best(of="lab", store=ledger.store).frame["why"])
    assert why in ledger.cli("explain", ledger.table()["run_digest"][0]).out


@pytest.mark.parametrize("shape", ["8192x8192", "8192x8192x8192x8192", "large"])
def test_a_shape_that_does_not_give_the_flops_gives_no_bound(ledger, shape):
    assert flags_of(ledger, "matmul", "shape", [f"{shape},1"]) == [set()]


def test_attention_with_one_number_of_heads_has_as_many_key_value_heads(ledger):
    names = "batch,heads,seq_len,head_dim,causal,dropout"
    assert "above_compute_peak" in flags_of(ledger, "attention", names, ["4,32,4096,128,TRUE,0,16"])[0]
    assert ledger.table("attention").select("heads", "kv_heads", "settings").rows() == [(32, 32, "dropout=0")]
