from pipeline.readers.kernelbench.problems import problem
from pipeline.records import validation
from pipeline.records.canonical import digest_of
from pipeline.records.observation import Workload
from tests.support.building import manifests_of
from tests.support.repository import problem as module


def test_a_module_gives_axes_and_tensors():
    workload = problem("level1", "7_Scale_rows.py", module(8, 32).encode())
    operation, case = manifests_of(workload)
    spec = case["spec"]
    assert spec["axes"] == {"rows": 8, "columns": 32}
    assert spec["tensors"] == {"x": {"shape": [8, 32], "dtype": "fp32"}}
    assert (workload.problem_id, operation["metadata"]["title"]) == (7, "Scale rows")
    assert operation["metadata"]["name"] == "kernelbench-l1-7-scale-rows"


def test_a_stated_precision_casts_the_floating_inputs():
    workload = problem("level1", "7_Scale.py", module().encode(), precision="bf16")
    assert manifests_of(workload)[1]["spec"]["tensors"]["x"]["dtype"] == "bf16"


def test_unknown_problems_are_opaque_and_never_share_a_digest():
    unreadable = b"def get_inputs():\n    return [make(9**9**9)]\n"
    unknown = [
        problem("level1", "1_A.py", None),
        problem("level1", "2_B.py", None),
        problem("level2", "1_A.py", None),
        problem("level1", None, None, problem_id=1),
        problem("level1", "1_A.py", unreadable),
    ]
    assert len({digest_of(manifests_of(workload)[0]) for workload in unknown}) == len(unknown)
    assert [workload.module_digest is None for workload in unknown] == [True] * 4 + [False]
    for workload in unknown:
        (tensor,) = (each["tensor"] for each in manifests_of(workload)[0]["spec"]["inputs"])
        assert tensor == {"shape": ["unknown"], "dtype": "unknown"}
        assert manifests_of(workload)[1]["spec"]["axes"] == manifests_of(workload)[1]["spec"]["tensors"] == {}


def test_long_and_unusual_names_give_valid_and_distinct_manifests():
    workloads = [Workload("🚀" * 3000 + end, parameters={"note": "é"}) for end in "ab"]
    assert digest_of(manifests_of(workloads[0])[0]) != digest_of(manifests_of(workloads[1])[0])
    assert [validation.errors(each) for w in workloads for each in manifests_of(w)] == [[]] * 4
