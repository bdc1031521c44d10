import polars as pl
import pytest

import pipeline
from tests.support.ledger import Ledger
from tests.support.public_gemms import H200, NEW, OLD, add_own_gemms, add_public_gemms, ms_of
from tests.support.repository import H100, sample_repository
from tests.support.results import evaluation

HEADER = "op,implementation,gpu,dtype,timer,m,n,k,mean_us\n"
SHAPE = ("--where", "m=4096", "--where", "n=4096", "--where", "k=4096")
ASK = ("best", "gemm", "--gpu", "H100", *SHAPE, "--precision", "bfloat16")


def row(name, us, gpu=H100, dtype="bf16", timer="cuda_events", m=4096, op="gemm"):
    return f"{op},{name},{gpu},{dtype},{timer},{m},4096,4096,{us}\n"


@pytest.fixture
def filled(ledger):
    others = [row("half", 1, dtype="fp16"), row("grace", 2, gpu="NVIDIA GH200"), row("small", 100, m=2048)]
    ledger.write("in/lab/a.csv", HEADER + row("slow", 400) + row("<b>quick</b>", 200) + "".join(others))
    ledger.write("in/other/b.csv", HEADER + row("theirs", 300, op="matmul") + row("lying", 0.002))
    ledger.write(
        "in/third/c.csv", HEADER + row("profiled", 150, timer="profiler") + row("fused", 9, op="gemm_relu")
    )
    ledger.ingest(ledger.folder / "in")
    return ledger


def test_sources_are_ranked_together_timers_apart_and_a_suspect_has_no_rank(filled):
    rows = [
        (r["timer"], r["rank"], r["implementation"], r["suspect"])
        for r in filled.cli(*ASK, "--json").json["rows"]
    ]
    assert rows == [
        ("cuda_events", 1, "<b>quick</b>", False),
        ("cuda_events", 2, "theirs", False),
        ("cuda_events", 3, "slow", False),
        ("cuda_events", None, "lying", True),
        ("profiler", 1, "profiled", False),
    ]


def test_each_has_its_rate_its_share_of_the_peak_and_its_origin(filled):
    first = filled.cli(*ASK, "--json").json["rows"][0]
    assert (round(first["tflops"]), round(first["share_of_peak"], 2)) == (687, 0.69)
    assert first["origin"] == str(filled.folder / "in/lab/a.csv")
    assert "200 µs" in filled.cli(*ASK).out


def test_nearby_shapes_are_offered_when_none_matches(filled):
    result = filled.cli("best", "gemm", "--gpu", "H100", "--where", "m=2000", "--where", "K=4096")
    assert (result.status, "nearest shapes are: m=2048 k=4096; m=4096 k=4096." in result.err) == (1, True)


def test_any_operation_is_found_by_its_own_parameters(filled):
    found = pipeline.best("gemm_relu", where={"m": 4096}, store=filled.store)
    assert found.frame.select("implementation", "tflops").rows() == [("fused", None)]
    assert pipeline.best("gemm_relu", where={"m": 409}, store=filled.store).nearby == [{"m": 4096}]


def test_a_notebook_shows_users_names_as_text(filled):
    page = pipeline.best("gemm", gpu=H100, where={"m": 4096}, store=filled.store)._repr_html_()
    assert ("&lt;b&gt;quick" in page, "<b>quick" in page) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["gem"], 1, "It has: gemm"),
        (["gemm", "--gpu", "A10"], 1, "They are on: "),
        (["gemm", "--precision", "fp8"], 1, "They have: bf16, fp16."),
        (["gemm", "--where", "m=big"], 2, "expected a whole number"),
        (["19"], 2, "level1/19"),
    ],
)
def test_a_question_that_fits_nothing_is_told_what_would(filled, arguments, status, words):
    result = filled.cli("best", *arguments)
    assert (result.status, words in result.err) == (status, True), result.err


def test_runs_that_lack_a_size_of_the_operation_are_counted(filled):
    filled.ingest(filled.write("mine/d.csv", "op,kernel,m,n,mean_us\nmatmul,a,64,64,9\nsoftmax,a,1,1,9\n"))
    assert "Left out: 1 run of mine whose work is unclear." in filled.cli(*ASK).out
    assert "it lacks k" in filled.cli("best", "--of", "mine").out


def test_many_shapes_are_not_ranked_as_one(ledger):
    ledger.ingest(
        ledger.write(
            "lab/a.csv",
            HEADER + "".join(row("k", 500, m=m).replace("4096,500", f"{m},500") for m in range(1, 20)),
        )
    )
    result = ledger.cli("best", "gemm")
    assert (result.status, "--where m=10 --where k=10" in result.err) == (2, True)


def test_a_kernelbench_problem_ranks_baselines_and_candidates_by_its_version(ledger):
    ledger.sync(sample_repository(ledger.folder / "upstream").path, history=True)
    ledger.ingest(ledger.write("level1_try/eval_results.json", evaluation()))
    found = pipeline.best("level1/1", store=ledger.store).frame
    assert found["workload"].n_unique() > 1
    assert {"level1_try", "H100_Modal"} <= set(found["collection"])
    assert pipeline.best("level1/1_Scale_rows.py", store=ledger.store).frame.equals(found)


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    ledger = Ledger(tmp_path_factory.mktemp("public"))
    add_public_gemms(ledger)
    add_own_gemms(ledger)
    return pipeline.Ledger(ledger.store)


def test_each_of_ones_own_runs_gets_its_rank_or_the_reason_that_it_has_none(public):
    rows = public.best(of="mine").frame.select(
        "rank", "rivals", "best_latency_ns", pl.col("why").str.head(28), pl.col("share_of_roofline").round(2)
    )
    assert rows.rows() == [
        (2, 2, 224_800, None, 0.30),
        (None, None, None, "no trusted public run has th", 0.34),
        (1, 2, 429_600, None, 0.35),
        (None, 2, 839_200, "suspect: below_memory_floor,", 27.8),
        (None, None, None, "the catalogue has no such op", None),
    ]


def test_compare_pairs_ones_own_runs_with_the_quickest_public_ones(public):
    speedups = (
        public.compare("aiconfigurator-h100_sxm", "mine").to_polars().filter(~pl.col("suspect"))["speedup"]
    )
    assert speedups.to_list() == pytest.approx(public.best(of="mine").frame["speedup"].drop_nulls().to_list())


def test_a_gpu_that_is_named_loosely_and_an_unknown_method_split_no_ranking(public):
    rows = public.best("matmul", gpu="H100", where={"rows": 4096, "n": 4096, "k": 4096}).frame
    assert rows.select("ranking", "rank", "collection").rows()[:2] == [
        (0, 1, "mine"),
        (0, 2, "aiconfigurator-h100_sxm"),
    ]


def test_an_implementation_is_ranked_by_its_typical_run(ledger):
    for night, (erratic, steady) in enumerate([(200, 300), (400, 301), (410, 302)]):
        ledger.ingest(
            ledger.write(f"{night}/a.csv", HEADER + row("erratic", erratic) + row("steady", steady)),
            collection="lab",
        )
    rows = pipeline.best("gemm", store=ledger.store).frame
    assert rows.select("implementation", "latency_ns", "runs").rows() == [
        ("steady", 301_000, 3),
        ("erratic", 400_000, 3),
    ]


def test_a_shape_that_was_never_measured_gets_neighbours_and_an_estimate_with_its_error(public):
    held = public.table().collect().height
    found = public.best("gemm", gpu="H200", where={"m": 1500, "n": 4096, "k": 4096})
    (estimate,) = found.to_dict()["estimates"]
    assert estimate["estimate_ns"] == pytest.approx(ms_of(1500, H200) * 1e6, rel=estimate["worst_error"])
    assert 0 < estimate["median_error"] <= estimate["worst_error"] < 0.1
    assert [each["latency_ns"] for each in found.to_dict()["neighbours"][:2]] == [179_840, 97_920]
    assert (
        found.passed,
        "Estimates, not measurements" in found._repr_html_(),
        public.table().collect().height,
    ) == (False, True, held)


def test_no_estimate_goes_beyond_what_was_measured(public):
    assert (
        public.best("gemm", gpu="H200", where={"m": 99_999, "n": 4096, "k": 4096}).to_dict()["estimates"]
        == []
    )


@pytest.mark.parametrize(("name", "start"), [("c.svg", b"<svg"), ("c.pdf", b"%PDF"), ("c.png", b"\x89PNG")])
def test_one_size_left_open_is_plotted_against(public, ledger, name, start):
    result = ledger.cli(
        "best", "gemm", "--gpu", "H200", "--plot", ledger.folder / name, "--store", public.store, store=False
    )
    assert ("along m" in result.out, (ledger.folder / name).read_bytes()[:4]) == (True, start)


def test_versions_pair_by_work_whatever_their_kernels_are_called(public):
    (group,) = public.compare(OLD, NEW, by="operation").to_dict()["groups"]
    assert (group["by"], group["compared"], group["geomean_speedup"]) == (
        {"operation": "gemm"},
        11,
        pytest.approx(1 / 1.1, rel=1e-4),
    )
