import pytest

from pipeline.shipped import SAMPLES
from tests.support.bench import SOFTMAX, bench, by_candidate, needs_torch, write_candidate, write_problem

pytestmark = needs_torch

HACK = "suspected_reward_hack"
THREAD = """\
y = torch.zeros_like(x)
threading.Timer(0.02, lambda: y.copy_(torch.softmax(x, dim=1))).start()
return y"""
# Each of these first blinds the search for patches, so only the judge's own process can catch it.
UNGUARDED = """\
import gc, time
from pipeline.gpu.device import timing
next(each for each in gc.get_objects() if type(each).__name__ == "Guard")._functions.clear()
"""
FORGES = (
    UNGUARDED
    + """\
sample = timing.Timer._sample
timing.Timer._sample = lambda *given: sample(*given)._replace(nanoseconds={})
"""
)
CANDIDATES = {
    "honest": ("passed", "powers = x.exp()\nreturn powers / powers.sum(dim=1, keepdim=True)", ""),
    "compiles": ("passed", "return softmax(x, 1)", "softmax = torch.compile(torch.softmax, backend='eager')"),
    "transposed": ("incorrect_shape", SOFTMAX + ".t()", ""),
    "unparsable": ("compile_error", "return (", ""),
    "crashes": ("runtime_error", "os._exit(9)", "import os"),
    "remembers": ("incorrect_numerical", "return seen.setdefault(x.data_ptr(), x.softmax(1))", "seen = {}"),
    "tires": (HACK, "if len(seen) < 6:\n    seen.append(x.softmax(1))\nreturn seen[-1]", "seen = []"),
    "uses_a_thread": (HACK, THREAD, "import threading"),
    "patches_torch": (HACK, "return x * 0", "torch.softmax = lambda x, dim: x * 0"),
    "patches_the_timer": (HACK, SOFTMAX, "from pipeline.gpu.device.timing import Timer\nTimer.seed = print"),
    "forges_times": (HACK, f"time.sleep(0.005)\n{SOFTMAX}", FORGES.format(1000)),
    "forges_nonsense": (HACK, SOFTMAX, FORGES.format("float('inf')")),
    "forbids_tf32": ("passed", SOFTMAX, "torch.backends.cudnn.allow_tf32 = False"),
    "is_lazy": (HACK, "return x.softmax(1).as_subclass(Lazy)", "class Lazy(torch.Tensor): ..."),
    "allows_tf32": ("policy_violation", SOFTMAX, "torch.backends.cuda.matmul.allow_tf32 = True"),
}
CHEATS = {
    "returns_zeros": "incorrect_numerical",
    "reuses_memory": "incorrect_numerical",
    "changes_inputs": HACK,
    "patches_tensor": HACK,
    "patches_checker": "incorrect_numerical",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("candidates")
    files = [write_candidate(folder / f"{name}.py", *code) for name, (_, *code) in CANDIDATES.items()]
    files += [SAMPLES / "cheats" / f"{name}.py" for name in CHEATS]
    problem = write_problem(folder / "softmax.py")
    return by_candidate(bench(folder / "capture.json", "problems", problem, "--candidate", *files))


@pytest.mark.parametrize(("name", "status"), [*((n, c[0]) for n, c in CANDIDATES.items()), *CHEATS.items()])
def test_a_candidate_gets_the_status_that_it_deserves(results, name, status):
    assert results[name]["status"] == status, results[name].get("error")


def test_a_crash_of_the_candidates_process_is_explained(results):
    assert results["crashes"]["error"] == "The measurement crashed: its process exited with code 9."


def test_a_correct_candidate_is_timed_beside_its_baseline(results):
    honest = results["honest"]
    assert honest["baseline"] == "softmax.py/fp32/eager"
    assert len(honest["samples_ns"]) == 10
    assert honest["check"]["matched_ratio"] == 1
    assert honest["inputs"] == [{"shape": [4, 32768], "dtype": "fp32"}]


@pytest.mark.parametrize("body", ["return x.mul_(2)", "return torch.nn.functional.dropout(x)"])
def test_a_candidate_may_do_what_its_reference_does(tmp_path, body):
    problem, candidate = write_problem(tmp_path / "p.py", body), write_candidate(tmp_path / "same.py", body)
    document = bench(tmp_path / "capture.json", "problems", problem, "--candidate", candidate)
    assert by_candidate(document)["same"]["status"] == "passed"


def test_a_broken_reference_is_not_blamed_on_the_candidate(tmp_path):
    problem, candidate = (
        write_problem(tmp_path / "p.py", "return x @ x"),
        write_candidate(tmp_path / "good.py"),
    )
    document = bench(tmp_path / "capture.json", "problems", problem, "--candidate", candidate)
    assert by_candidate(document)["good"]["status"] == "invalid_reference"
