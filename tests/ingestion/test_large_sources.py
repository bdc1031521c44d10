"""aiconfigurator and AITER, on small files written in their layouts."""

import io
import json

import polars as pl
import pytest

from pipeline.errors import SourceError
from pipeline.sources.catalogs import CATALOGS
from tests.support.github import GitHubServer
from tests.support.repository import H100, RepositoryBuilder
from tests.support.results import held

DATA, CONFIGS = CATALOGS["aiconfigurator"].path, CATALOGS["aiter"].path
VLLM, SGLANG = "h100_sxm/gemm/vllm/0.14.0/gemm_perf.parquet", "l40s/gemm/sglang/0.5.9/gemm_perf.parquet"


def parquet(**columns):
    size = max(len(each) for each in columns.values() if isinstance(each, list))
    frame = pl.DataFrame(
        {name: each if isinstance(each, list) else [each] * size for name, each in columns.items()}
    )
    frame.write_parquet(file := io.BytesIO())
    return file.getvalue()


def gemms(ms, latency=None, version="0.14.0", device=H100, dtype="bfloat16", **more):
    latency = latency or [m / 1000 for m in ms]
    about = {
        "framework": "X",
        "version": version,
        "device": device,
        "op_name": "gemm",
        "kernel_source": "default",
    }
    return parquet(**about, gemm_dtype=dtype, m=ms, n=64, k=32, latency=latency, **more)


@pytest.fixture
def repo(tmp_path):
    return RepositoryBuilder(tmp_path / "upstream")


@pytest.fixture
def two_systems(repo):
    files = {VLLM: gemms(list(range(1, 41))), SGLANG: gemms([1, 2], version="0.5.9", device="NVIDIA L40S")}
    commit(repo, files | {"h100_sxm/gemm/vllm/0.15.0/reuse.yaml": "from: 0.14.0\n"})
    return repo


def commit(repo, files, folder=DATA):
    return repo.commit({f"{folder}/{path}": data for path, data in files.items()})


def sync(ledger, repo, name="aiconfigurator", **options):
    return ledger.follow(name, repo, **options)[1]


def test_each_system_is_a_collection_and_frameworks_share_their_workloads(ledger, two_systems):
    assert sync(ledger, two_systems).collections == {"aiconfigurator-h100_sxm": 40, "aiconfigurator-l40s": 2}
    first = ledger.table().filter(latency_ns=1000).sort("collection")
    assert first.select("implementation", "mode", "precision", "timer", "statistic").rows() == [
        ("vLLM 0.14.0 default", "vllm-0.14.0", "bf16", "cuda_events", "mean"),
        ("SGLang 0.5.9 default", "sglang-0.5.9", "bf16", "cuda_events", "mean"),
    ]
    (digest,) = set(first["workload_digest"])
    workload = ledger.table("workloads").filter(workload_digest=digest)
    assert workload.select("operation", "m", "n", "k", "dtype").row(0) == ("gemm", 1, 64, 32, "bf16")
    assert len(held(ledger, "run_digest")) == 42


def test_only_the_collector_that_multiplied_in_int8_loses_the_label_weight_only(ledger, repo):
    paths = (f"h100_sxm/gemm/{each}/gemm_perf.parquet" for each in ("sglang/0.5.6.post2", "trtllm/1.0.0"))
    commit(repo, dict.fromkeys(paths, gemms([1], dtype="int8_wo")))
    sync(ledger, repo)
    precisions = dict(ledger.table().select("mode", "precision").rows())
    assert precisions == {"sglang-0.5.6.post2": "sq", "trtllm-1.0.0": "int8_wo"}


def test_one_impossible_time_in_a_sweep_is_above_the_compute_peak(ledger, repo):
    commit(repo, {VLLM: gemms([*range(1, 40), 2**30], [1.0] * 40)})
    sync(ledger, repo)
    above = ledger.table().filter(pl.col("flags").list.contains("above_compute_peak"))
    assert [json.loads(each)["m"] for each in above["parameters"]] == [2**30]


@pytest.mark.parametrize(("ms", "flagged"), [(0.26, False), (0.23, True)])
def test_part_of_what_is_larger_than_l2_may_have_been_found_there(ledger, repo, ms, flagged):
    rows = 100 * 2**20 // (32 * 2)  # 100 MiB in and 200 out, where L2 has 96
    commit(repo, {SGLANG: gemms([rows], [ms], device="NVIDIA L40S")})
    sync(ledger, repo)
    assert ledger.table()["below_memory_floor"].to_list() == [flagged]


def test_a_repeated_key_is_another_measurement_even_with_an_equal_time(ledger, repo):
    commit(repo, {VLLM: gemms([1, 2] * 30)})
    assert sync(ledger, repo).added == 60
    assert ledger.table()["external_id"].n_unique() == 2


def test_a_time_that_is_zero_negative_or_missing_is_a_reject(ledger, repo):
    commit(repo, {VLLM: gemms(list(range(1, 34)), [0.0, -1.0, None, *[1.0] * 30])})
    assert sync(ledger, repo).added == 30
    assert ledger.table("rejects")["position"].to_list() == ["row 1", "row 2", "row 3"]


def test_a_table_of_differences_is_counted_and_gives_no_run(ledger, repo):
    path = "h100_sxm/quantize/vllm/0.14.0/computescale_perf.parquet"
    commit(repo, {path: parquet(op_name="compute_scale", m=[1, 2], latency=[0.0, 0.5])})
    summary = sync(ledger, repo)
    assert (summary.added, summary.rejected, summary.has_faulty_entries) == (0, {"not_a_timing": 2}, False)


def test_other_time_columns_give_a_run_each_in_their_own_unit(ledger, repo):
    table = parquet(
        op_name="ll", kernel_source="deepep", num_token=[8], dispatch_avg_t_us=16.5, combine_avg_t_us=14.0
    )
    commit(repo, {"h200_sxm/comm/sglang/0.5.6/wideep_deepep_ll_perf.parquet": table})
    sync(ledger, repo)
    runs = [
        (json.loads(run["parameters"])["part"], run["latency_ns"], run["gpu"], run["flags"])
        for run in ledger.rows()
    ]
    flags = ["hardware_assumed", "time_assumed"]
    assert runs == [("dispatch", 16_500, "NVIDIA H200", flags), ("combine", 14_000, "NVIDIA H200", flags)]


def test_columns_that_only_later_versions_have_leave_the_workload_the_same(ledger, repo):
    later = gemms([1, 1], version="0.24.0", window_size=[0, 128], power=[300.5, 0.0])
    commit(repo, {VLLM: gemms([1]), VLLM.replace("0.14.0", "0.24.0"): later})
    sync(ledger, repo)
    assert (len(ledger.table()), len(ledger.table("workloads"))) == (3, 2)
    assert ledger.table("measurements").select("metric", "value").rows() == [("power", 300.5)]


def test_a_file_with_no_known_time_or_no_parquet_is_refused_by_name(ledger, repo):
    commit(repo, {VLLM: parquet(op_name="gemm", m=[1], seconds=1.0), SGLANG: "version https://git-lfs\n"})
    errors = sync(ledger, repo).errors
    assert ("no column latency" in errors[0], "not a Parquet file" in errors[1]) == (True, True)


def test_a_later_pin_adds_only_what_is_new(ledger, two_systems):
    sync(ledger, two_systems)
    commit(two_systems, {VLLM: gemms(list(range(1, 43)))})
    summary = sync(ledger, two_systems)
    assert (summary.added, summary.known, len(ledger.table("inputs"))) == (2, 42, 2)


def test_a_filter_that_matches_nothing_shows_a_path_that_would(ledger, two_systems):
    with pytest.raises(SourceError, match=f"such files as {VLLM}"):
        sync(ledger, two_systems, only=["a100/**"])


@pytest.mark.parametrize("private", [False, True])
def test_from_github_only_the_chosen_files_are_fetched_and_each_once(
    ledger, two_systems, monkeypatch, private
):
    with GitHubServer(two_systems.path, CATALOGS["aiconfigurator"].repository, private=private) as server:
        server.use(monkeypatch)
        server.fail("corrupt", host="archive")
        assert sync(ledger, None, only=["l40s/gemm/**"]).added == 2
        assert not any("h100_sxm" in request.target for request in server.requests)
        assert server.api_calls == 3 + private
        server.requests.clear()
        assert sync(ledger, None, only=["l40s/gemm/**"]).known == 2
        assert len(server.requests) == 1
    assert sync(ledger, None, only=["l40s/**"], offline=True).known == 2
    with pytest.raises(SourceError, match="without --offline"):
        sync(ledger, None, offline=True)


def test_run_takes_a_part_through_dagster_and_writes_bundles_only_if_asked(ledger, two_systems):
    command = [
        "run",
        "--offline",
        f"--source=aiconfigurator={two_systems.path}",
        "--source-filter=l40s/**",
        "--json",
    ]
    result = ledger.cli(*command)
    assert (result.status, result.json["added"], list(ledger.store.glob("bundles/*/*"))) == (0, 2, [])
    assert ledger.cli(*command, "--source-bundles").json["known"] == 2
    assert (len(list(ledger.store.glob("bundles/*/*"))), ledger.faults()) == (1, [])
    assert ledger.cli("run", "--source-filter=l40s/**").status == 2


def test_aiter_says_what_is_known_of_the_gpu_and_the_types(ledger, repo):
    header = "gfx,cu_num,M,N,K,q_dtype_w,libtype,us,kernelName,tflops\n"
    rows = "gfx942,304,16,64,32,torch.float8_e4m3fnuz,ck,2.5,wide,1\n"
    rows += "gfx950,256,16,64,32,torch.int8,ck,0,deep,1\ngfx950,256,32,64,32,torch.int8,ck,1.0,deep,0.0\n"
    files = {
        "a8w8_tuned_gemm.csv": header + rows,
        "a8w8_untuned_gemm.csv": "M,N,K\n1,2,3\n",
        "tuned_fmoe.csv": header,
    }
    commit(repo, files, CONFIGS)
    summary = sync(ledger, repo, "aiter")
    assert (summary.added, summary.rejected, summary.errors) == (
        1,
        {"impossible_value": 1, "no_measurement": 1},
        [],
    )
    run = ledger.table().select("gpu", "implementation", "latency_ns", "flags").row(0)
    assert run == ("AMD gfx942, 304 CUs", "AITER ck wide", 2500, ["hardware_ambiguous", "time_assumed"])
    assert ledger.table("workloads").select("operation", "m", "n", "k", "dtype").rows() == [
        ("gemm", 16, 64, 32, "fp8")
    ]


def test_regressions_searches_a_large_public_source_in_parts(ledger, repo, monkeypatch):
    monkeypatch.setattr("pipeline.questions.regression_search._BATCH_RUNS", 5)
    versions = {
        VLLM.replace("0.14.0", f"0.{n}.0"): gemms([1, 2], [1 + (n > 10) + n / 1000, 3], version=f"0.{n}.0")
        for n in range(5, 17)
    }
    commit(repo, versions)
    sync(ledger, repo)
    (step,) = ledger.cli("regressions", "--json").json["steps"]
    assert (step["verdict"], step["changes"]) == ("regression", ["vllm 0.10.0 against 0.11.0"])
