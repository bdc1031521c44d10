import json

import pytest

from pipeline.errors import InputError, UsageError
from pipeline.gpu import summary
from tests.support.bench import bench, needs_torch, plan, write_candidate, write_problem

# Each sample's kernel for a ReLU, and whether the run passed it.
SAMPLES = [("return x.relu()", True), ("return x + 0", True), ("return -x", True), ("return x.relu()", False)]


@pytest.fixture
def run(tmp_path):
    write_problem(tmp_path / "KernelBench" / "level1" / "3_ReLU.py", "return x.relu()")
    folder = tmp_path / "runs" / "mine"
    for sample, (body, _) in enumerate(SAMPLES):
        write_candidate(folder / f"level_1_problem_3_sample_{sample}_kernel.py", body)
    results = [
        {"sample_id": n, "compiled": True, "correctness": right} for n, (_, right) in enumerate(SAMPLES)
    ]
    (folder / "eval_results.json").write_text(json.dumps({"3": results}))
    return folder


@needs_torch
def test_the_kernels_on_which_our_verdict_differs_are_listed(run, tmp_path):
    document = bench(tmp_path / "c.json", "reevaluate", run)
    count, *differences = summary.lines(document)[-4:]
    assert count == "Our verdict differs on 3 of 4 kernels."
    assert "sample_1_kernel.py: passed there; here input_dependent: " in differences[0]
    assert "sample_2_kernel.py: passed there; here incorrect_numerical: " in differences[1]
    assert differences[2].endswith("sample_3_kernel.py: failed there; here passed")
    assert document["collection"] == "mine-reevaluated"


def test_the_runs_own_precision_and_model_are_used(run):
    (run / "generation_config.yaml").write_text("model_name: 'coder'\nprecision: fp16\n")
    (run / "eval_config.yaml").write_text("precision: bf16  # as evaluated\n")
    subject = plan("reevaluate", run)[1].subject
    assert (subject["precision"], subject["candidate"]["model"]) == ("bf16", "coder")


def test_what_cannot_be_paired_is_named(run, capsys):
    (run / "eval_results.json").write_text(
        json.dumps({"3": {"correctness": True}, "8": {"correctness": True}})
    )
    write_candidate(run / "level_1_problem_9_sample_0_kernel.py")
    assert [job.subject["reported"] for job in plan("reevaluate", run)[1:]] == ["passed", *["none"] * 3]
    warning = capsys.readouterr().err
    assert "level_1_problem_9_sample_0_kernel.py has no problem" in warning
    assert "problem 8, sample 0 has a result but no kernel" in warning


def test_a_run_outside_a_checkout_must_name_its_problems(run, tmp_path):
    problems = (tmp_path / "KernelBench").rename(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match="--problems"):
        plan("reevaluate", run)
    assert len(plan("reevaluate", run, "--problems", problems)) == 5


@pytest.mark.parametrize("text", ["{", "[]", '{"3": [{"correctness": "yes"}]}'])
def test_results_of_another_shape_are_refused(run, text):
    (run / "eval_results.json").write_text(text)
    with pytest.raises(InputError, match=r"eval_results\.json: is not KernelBench's results"):
        plan("reevaluate", run)
