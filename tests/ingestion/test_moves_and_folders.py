import shutil

import pytest

from tests.support.own_results import failed, passed
from tests.support.results import GPU, baseline, evaluation, held, table

ROW = table("copy,1.5,passed")


def two_models(ledger):
    for model, correct in (("gpt", 1), ("qwen", 3)):
        results = {
            str(n): [passed(n + correct / 10, gpu=GPU) if n <= correct else failed(hardware=GPU)]
            for n in range(1, 5)
        }
        yield ledger.write(f"runs/{model}/level2/eval_results.json", results)


def test_a_second_folder_of_one_name_takes_its_parents_name_too_and_says_how_to_merge(ledger):
    told = [ledger.cli("ingest", file).err for file in two_models(ledger)]
    assert (told[0], "collection is qwen-level2" in told[1], "--set collection=level2" in told[1]) == (
        "",
        True,
        True,
    )
    ledger.ingest(ledger.write("host/baseline_time_torch.json", {"level2": baseline(4)["level1"]}))
    scores = [
        ledger.cli("score", name, "--baseline", "host", "--json").json for name in ("level2", "qwen-level2")
    ]
    assert [score["correct"] for score in scores] == [1, 3]


def test_folders_that_arrive_in_one_command_all_take_the_longer_form(ledger):
    list(two_models(ledger))
    ledger.write("runs/notes/level1/README.md", "No results.\n")
    ledger.write("runs/gpt/level1/eval_results.json", evaluation(1))
    ledger.ingest(ledger.folder / "runs")
    assert set(held(ledger, "collection")) == {("gpt-level2",), ("qwen-level2",), ("level1",)}


def test_a_folder_takes_as_many_parents_as_tell_it_apart(ledger):
    files = [ledger.write(f"{top}/x/r/a.csv", table(f"copy,{n},passed")) for n, top in enumerate("ab", 1)]
    ledger.ingest(*files)
    assert held(ledger, "collection") == [("a-x-r",), ("b-x-r",)]


def test_a_folder_keeps_its_name_for_later_files_also_when_only_raw_is_left(ledger):
    ledger.ingest(*two_models(ledger))
    for folder in ("tables", ".kledger"):
        shutil.rmtree(ledger.store / folder)
    assert ledger.ingest(ledger.write("runs/qwen/level2/a.csv", ROW)).files[0].collection == "qwen-level2"


def test_folders_are_merged_on_purpose(ledger):
    ledger.ingest(*(files := list(two_models(ledger))))
    ledger.ingest(*files, collection="level2")
    assert held(ledger, "collection") == [("level2",)] * 8


def test_the_name_of_a_removed_collection_is_free_again(ledger):
    gpt, qwen = two_models(ledger)
    ledger.ingest(gpt)
    ledger.cli("remove", gpt)
    assert ledger.ingest(qwen).files[0].collection == "level2"


@pytest.mark.parametrize("first", [{"gpu": "L4"}, {}], ids=["another GPU", "none"])
def test_equal_files_from_two_hosts_are_both_kept(ledger, first):
    ledger.ingest(ledger.write("a/results/times.csv", ROW), **first)
    ledger.ingest(ledger.write("b/results/times.csv", ROW), gpu="A10")
    assert set(held(ledger, "gpu")) == {(first.get("gpu"),), ("A10",)}


def test_equal_results_of_two_models_are_both_kept(ledger):
    for model in "ab":
        ledger.write(f"{model}/level1/generation_config.yaml", f"model_name: {model}\n")
        ledger.ingest(ledger.write(f"{model}/level1/eval_results.json", evaluation(1)))
    assert held(ledger, "model") == [("a",), ("b",)]


@pytest.fixture
def moved(ledger):
    """A file that has left its kledger.toml behind."""
    ledger.write("old/kledger.toml", 'timer = "cuda_events"')
    ledger.ingest(ledger.write("old/r/a.csv", ROW), gpu="L4")
    (ledger.folder / "new").mkdir()
    return (ledger.folder / "old/r").rename(ledger.folder / "new/r") / "a.csv"


def test_a_moved_file_is_known_and_followed_as_it_grows(ledger, moved):
    assert [ledger.ingest(moved).known for _ in range(2)] == [1, 1]
    assert ledger.ingest(ledger.write(moved, ROW + "scan,2,passed\n")).added == 1
    assert held(ledger, "collection", "gpu", "timer") == [("r", "L4", "cuda_events")] * 2


def test_a_moved_folder_keeps_its_collection_for_new_files(ledger, moved):
    ledger.write("new/r/b.csv", table("scan,2,passed"))
    ledger.ingest(moved.parent)
    assert held(ledger, "collection") == [("r",)] * 2


def test_a_moved_file_can_be_corrected_and_removed_where_it_is_now(ledger, moved):
    ledger.ingest(moved)
    ledger.ingest(moved, gpu="A10")
    assert held(ledger, "gpu", "timer") == [("A10", "cuda_events")]
    assert ledger.cli("remove", moved).status == 0
    assert held(ledger, "gpu") == []


def test_a_moved_file_with_a_setting_that_disagrees_is_a_file_of_its_own(ledger, moved):
    ledger.ingest(moved, gpu="A10")
    assert held(ledger, "gpu") == [("A10",), ("L4",)]


def test_a_copy_that_is_overwritten_gets_a_collection_of_its_own(ledger):
    for place in "ab":
        ledger.ingest(ledger.write(f"{place}/r/a.csv", ROW))
    ledger.ingest(ledger.write("b/r/a.csv", table("copy,9,passed")))
    assert held(ledger, "collection", "latency_ns") == [("b-r", 9e6), ("r", 1.5e6)]


def test_a_correction_of_the_original_reaches_its_copies(ledger):
    original, copy = (ledger.write(f"{place}/r/a.csv", ROW) for place in "ab")
    for file, settings in ((original, {}), (copy, {}), (original, {"gpu": "L4"}), (copy, {})):
        ledger.ingest(file, **settings)
    assert held(ledger, "gpu") == [("L4",)]


def test_a_copy_that_went_its_own_way_stays_apart_when_the_original_is_deleted(ledger):
    ledger.ingest(original := ledger.write("a/r/a.csv", ROW))
    assert f"a copy of {original}" in ledger.cli("ingest", ledger.write("b/r/a.csv", ROW)).err
    ledger.ingest(ledger.write("b/r/a.csv", table("copy,9,passed")))
    shutil.rmtree(ledger.folder / "a")
    ledger.ingest(ledger.write("b/r/a.csv", table("copy,8,passed")), replace=True)
    assert held(ledger, "collection", "latency_ns") == [("b-r", 8e6), ("r", 1.5e6)]
