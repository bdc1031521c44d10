import pytest

from tests.support.own_results import H100, KIME, TABLE

KEPT = [
    "gpu",
    "rows",
    "inner",
    "columns",
    "input_type",
    "output_type",
    "accumulate",
    "rank",
    "driver",
    "cuda",
]


@pytest.fixture
def tuned(ledger):
    ledger.ingest(ledger.write("first/tuned.txt", KIME))
    return ledger


def lookup(ledger, gpu, shape, *more):
    return ledger.cli("tuning", "lookup", "--gpu", gpu, "--shape", shape, *more)


def test_lookup_prints_the_rank_however_the_gpu_is_spelled(tuned):
    assert lookup(tuned, H100, "32x64x128") == (0, "2\n", "")
    assert lookup(tuned, "h100 80gb hbm3", "256x64x128", "--types", "f16,f32,add").out == "1\n"
    assert lookup(tuned, H100, "32x64x128", "--json").json["pick"]["driver"] == "580.1"


def test_what_is_not_listed_uses_rank_0(tuned):
    assert lookup(tuned, H100, "256x64x128") == (0, "0\n", "")
    assert lookup(tuned, H100, "1x1x1", "--json").json == {"rank": 0, "listed": False, "pick": None}
    other = lookup(tuned, "NVIDIA H100 PCIe", "32x64x128")
    assert (other.status, other.out) == (0, "0\n") and H100 in other.err


def test_the_newest_collection_wins_unless_one_is_chosen(tuned):
    tuned.ingest(tuned.write("a_later/tuned.txt", f"{H100} | 32 64 128 | f16 f16 set | 5\n"))
    newest = lookup(tuned, H100, "32x64x128")
    assert newest.out == "5\n" and "disagree" in newest.err
    assert lookup(tuned, H100, "32x64x128", "--collection", "first") == (0, "2\n", "")
    assert tuned.cli("tuning", "export").out.count(f"{H100} | 32 64 128") == 1


def test_an_export_reads_back_with_its_versions(tuned):
    tuned.ingest(tuned.write("first/more.txt", f"{H100} | 8 8 8 | f16 f16 set | 5\n"))
    path = tuned.folder / "exported.txt"
    assert tuned.cli("tuning", "export", "-o", path).status == 0
    tuned.ingest(path, collection="second")

    first, second = tuned.table("tuning_picks").sort(KEPT).partition_by("collection")
    assert len(first) == 4 and first[KEPT].equals(second[KEPT])


def test_an_export_can_be_of_one_gpu(tuned):
    lines = tuned.cli("tuning", "export", "--gpu", "L4").out.splitlines()
    assert [line for line in lines if line and line[0] != "#"] == ["NVIDIA L4 | 32 64 128 | f32 f32 set | 3"]


def test_mistakes_are_named(ledger):
    ledger.ingest(ledger.write("times.csv", TABLE))
    empty = ledger.cli("tuning", "export")
    assert empty.status == 1 and "Ingest a kime table" in empty.err
    assert 'collection "x" has no' in lookup(ledger, H100, "1x1x1", "--collection", "x").err
    assert lookup(ledger, H100, "32x64").status == 2
    assert lookup(ledger, H100, "1x1x1", "--types", "f8,f8,set").status == 2


@pytest.mark.parametrize("name", ["H100 SXM", "H100-SXM5-80GB", "H100"])
def test_a_gpu_is_named_as_in_the_other_questions(tuned, name):
    assert lookup(tuned, name, "32x64x128") == (0, "2\n", "")
    assert f"{H100} | 32 64 128" in tuned.cli("tuning", "export", "--gpu", name).out


def test_lookup_refuses_a_name_that_matches_two_gpus(tuned):
    tuned.ingest(tuned.write("pcie/tuned.txt", "NVIDIA H100 PCIe | 32 64 128 | f16 f16 set | 5\n"))
    refused = lookup(tuned, "H100", "32x64x128")
    assert (refused.status, refused.out) == (2, "") and "NVIDIA H100 PCIe" in refused.err
    assert lookup(tuned, "H100 SXM", "32x64x128").out == "2\n"
