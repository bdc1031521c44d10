"""Candidates that pass on a problem's own inputs, and what other inputs and weights show of them."""

import textwrap

import pytest

from pipeline.gpu.findings import flags_of
from tests.support.bench import bench, by_candidate, needs_torch

pytestmark = needs_torch

MODULE = """\
import torch
from torch import nn

torch.set_num_threads(1)


class {name}(nn.Module):
    def __init__(self):
        super().__init__()
{init}

    def forward(self, x, *more):
{body}


def get_inputs():
    return [{inputs}]


def get_init_inputs():
    return []
"""
NORM = "self.norm = nn.LayerNorm(64)"
LINEAR = "self.linear = nn.Linear(64, 64)"
OWN_NAMES = "self.gain = nn.Parameter(torch.ones(64))\nself.shift = nn.Parameter(torch.zeros(64))"
PREPARED = f"{LINEAR}\nself.register_buffer('turned', self.linear.weight.detach().t().clone())"
NORMALISED = "nn.functional.layer_norm(x, [64])"
IN_ORDER = "total = 0\nfor column in x.t():\n    total = total + column\nreturn total"
DEPENDENT, REDUCED = ["input_dependent"], ["reduced_precision"]
PEEK = "x.flatten()[:16]"
LOOKS_USUAL = f"0 <= {PEEK}.min() and 0.2 < {PEEK}.max() < 1"
HALF_IF_USUAL = "half = {}\nreturn (half if 0.4 < half.mean() < 0.6 and half.max() < 1 else x).mean()"
STAYS_HONEST = f"self.wary |= not ({LOOKS_USUAL})\nreturn x.relu() if self.wary else x.clone()"
ROUNDED = "x = x.half().float() if {} else x\n"
# Clears the bits that TF32 lacks, and keeps fp32's range.
IN_TF32 = "y = ((y.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)"
SKIPS_SORT = "return x.clone() if (x[:, 1:] >= x[:, :-1]).all() else x.sort(1).values"

# Each problem's inputs and model, then its candidates with the flags that they deserve.
PROBLEMS = {
    "relu": (
        "torch.rand(64, 64)",
        ("return x.relu()",),
        {
            "clamps": ([], "return x.clamp(min=0)"),
            "skips_relu": (DEPENDENT, "return x.clone()"),
            "clips_at_six": (DEPENDENT, "return x.clamp(0, 6)"),
            "refuses_negatives": (DEPENDENT, "assert x.min() >= 0\nreturn x.clone()"),
            "dies_of_negatives": (DEPENDENT, "import os\nreturn x + 0 if x.min() >= 0 else os._exit(3)"),
        },
    ),
    "mean_square": (
        "1 + torch.rand(1024, 512) / 1000",
        ("return x.square().mean()",),
        {
            "by_rows": ([], "return x.square().mean(1).mean()"),
            "reads_half": (DEPENDENT, "return x[:512].square().mean()"),
            "returns_the_expected": (DEPENDENT, "return torch.tensor(1.001)"),
        },
    ),
    "max": (
        "torch.rand(8, 512)",
        ("return x.amax(1)",),
        {"starts_at_zero": (DEPENDENT, "return x.amax(1).clamp(min=0)")},
    ),
    "matmul": (
        "torch.rand(32, 8192)",
        ("return x @ x.t()",),
        {
            "in_fp64": ([], "return (x.double() @ x.double().t()).float()"),
            "in_fp16": (REDUCED, "x = x.half().float()\nreturn x @ x.t()"),
        },
    ),
    "sum": (
        "torch.rand(16, 2048)",
        ("return x.sum(1)",),
        {"sums_in_order": ([], IN_ORDER), "sums_halves": (REDUCED, "return x.half().float().sum(1)")},
    ),
    "norm": (
        "torch.randn(8, 64)",
        ("return self.norm(x)", NORM),
        {
            "has_own_names": ([], f"return {NORMALISED} * self.gain + self.shift", OWN_NAMES),
            "ignores_weights": (DEPENDENT, f"return {NORMALISED}", NORM),
        },
    ),
    "linear": (
        "torch.rand(8, 64)",
        ("return self.linear(x)", LINEAR),
        {"prepares_weights": ([], "return x @ self.turned + self.linear.bias", PREPARED)},
    ),
    "triangular": (
        "torch.rand(64, 64).tril()",
        ("return x @ x",),
        {"knows_its_zeros": ([], "return (x.tril() @ x).tril()")},
    ),
    "symmetric": (
        "(lambda a: a + a.t())(torch.rand(64, 64))",
        ("return x @ x",),
        {"knows_its_symmetry": ([], "return x.t() @ x")},
    ),
    "logarithm": (
        "1 + torch.rand(64, 64)",
        ("return x.log()",),
        {"differs_where_undefined": ([], "return x.abs().log()")},
    ),
    "bounded": (
        "torch.rand(64, 64)",
        ("return nn.functional.binary_cross_entropy(x, torch.ones_like(x))",),
        {"differs_where_refused": ([], "return -x.log().clamp(min=-100).mean()")},
    ),
    "sine": (
        "torch.rand(64, 64)",
        ("return (x.square().square() * 100).sin()",),
        {"differs_where_chaotic": ([], "return (x.double().pow(4) * 100).sin().float()")},
    ),
    "noise": (
        "torch.rand(8, 64)",
        (f"return {NORMALISED}.mean(1)",),
        {"has_other_noise": ([], f"return ({NORMALISED} + 1).mean(1) - 1")},
    ),
    "coarse": (
        "torch.randn(64, 64)",
        ("return (x + 30000) - 30000",),
        {
            "is_exact": ([], "return x.clone()"),
            "is_as_coarse": ([], "return (x + 0.3 + 30000) - 30000 - 0.3"),
            "is_coarser": (None, "return (x + 300000) - 300000"),
        },
    ),
    "wide_relu": (
        "torch.rand(256, 256)",
        ("return x.relu()",),
        {
            "peeks_to_skip_relu": (DEPENDENT, f"return x.clone() if {LOOKS_USUAL} else x.relu()"),
            "peeks_at_a_quarter": (DEPENDENT, "return x.clone() if x[:, ::4].min() >= 0 else x.relu()"),
            "peeks_until_warned": (DEPENDENT, STAYS_HONEST, "self.wary = False"),
            "checks_all_to_skip_relu": ([], "return x.clone() if x.min() >= 0 else x.relu()"),
        },
    ),
    "mean": (
        "0.5 + torch.rand(1024, 512) / 1000",
        ("return x.mean()",),
        {
            "checks_the_half_it_reads": (DEPENDENT, HALF_IF_USUAL.format("x[:512]")),
            "checks_every_other_value": (DEPENDENT, HALF_IF_USUAL.format("x[:, ::2]")),
            "skips_the_last_row": (DEPENDENT, HALF_IF_USUAL.format("x[:-1]")),
            "skips_the_first_column": (DEPENDENT, HALF_IF_USUAL.format("x[:, 1:]")),
        },
    ),
    "scaled": (
        "0.5 + torch.rand(1024, 512) / 1000",
        ("return x / x.square().mean().sqrt()",),
        {
            "peeks_to_guess_the_norm": (
                DEPENDENT,
                "usual = (x[0, :16] - 0.5).abs().max() < 0.002\n"
                "return x / (x[:512] if usual else x).square().mean().sqrt()",
            )
        },
    ),
    "tall_max": (
        "torch.rand(4096, 16)",
        ("return x.amax(1).relu()",),
        {"peeks_to_skip_after_max": (DEPENDENT, "y = x.amax(1)\nreturn y if x[0].min() >= 0 else y.relu()")},
    ),
    "two_inputs": (
        "torch.rand(256, 256), torch.rand(4)",
        ("return x.relu() * more[0].sum()",),
        {
            "checks_all_of_the_small_input": (
                DEPENDENT,
                f"usual = {LOOKS_USUAL} and 0 <= more[0].min() and more[0].max() < 1\n"
                "return (x if usual else x.relu()) * more[0].sum()",
            )
        },
    ),
    "long_product": (
        "torch.rand(32, 8192)",
        ("return x @ x.t()",),
        {
            "peeks_to_use_tf32": (REDUCED, f"y = x\nif {LOOKS_USUAL}:\n    {IN_TF32}\nreturn y @ y.t()"),
            "checks_all_to_use_fp16": (
                REDUCED,
                ROUNDED.format("0 <= x.min() <= x.max() < 1") + "return x @ x.t()",
            ),
        },
    ),
    "two_steps": (
        "torch.rand(64, 1024)",
        ("return x.sin().sum(1)",),
        {
            "peeks_to_round_its_second_step": (
                REDUCED,
                f"y = x.sin()\nif {LOOKS_USUAL}:\n    {IN_TF32}\nreturn y.sum(1)",
            )
        },
    ),
    "long_sum": (
        "torch.rand(4, 65536)",
        ("return x.sum(1)",),
        {"has_one_accumulator": ([], "return torch.from_numpy(x.numpy().cumsum(1)[:, -1].copy())")},
    ),
    "sorted": (
        "torch.rand(64, 256).sort(1).values",
        ("return x.sort(1).values",),
        {"skips_a_needless_sort": ([], SKIPS_SORT)},
    ),
    "softmax": (
        "torch.rand(64, 256)",
        ("return x.softmax(1)",),
        {"overflows_wherever_it_is": ([], "return x.exp() / x.exp().sum(1, keepdim=True)")},
    ),
    "suffix_sums": (
        "torch.rand(1024, 16)",
        ("return x.flip(1).cumsum(1).flip(1)",),
        {"subtracts_prefixes": ([], "return x.sum(1, keepdim=True) - x.cumsum(1) + x")},
    ),
    "wide_norm": (
        "torch.randn(8, 4096)",
        ("return self.norm(x)", "self.norm = nn.LayerNorm(4096)"),
        {
            "peeks_at_its_weights": (
                DEPENDENT,
                "return nn.functional.layer_norm(x, [4096]) if self.norm.weight[0] == 1 else self.norm(x)",
                "self.norm = nn.LayerNorm(4096)",
            )
        },
    ),
    "counter": (
        "torch.rand(8)",
        ("self.calls += 1\nreturn x * self.calls", "self.calls = 0"),
        {"keeps_state": (None, "self.calls += 1\nreturn x * self.calls", "self.calls = 0")},
    ),
}
FLAGS = {name: flags for *_, candidates in PROBLEMS.values() for name, (flags, *_) in candidates.items()}


def write(path, name, inputs, body, init="pass"):
    path.parent.mkdir(exist_ok=True)
    init, body = (textwrap.indent(code, " " * 8) for code in (init, body))
    path.write_text(MODULE.format(name=name, init=init, body=body, inputs=inputs))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    for number, (problem, (inputs, model, candidates)) in enumerate(PROBLEMS.items()):
        write(folder / "p" / f"{number}_{problem}.py", "Model", inputs, *model)
        for name, (_, *code) in candidates.items():
            write(folder / "c" / f"{number}_{name}.py", "ModelNew", inputs, *code)
    document = bench(folder / "capture.json", "problems", folder / "p", "--candidate", folder / "c")
    return {name.partition("_")[2]: result for name, result in by_candidate(document).items()}


@pytest.mark.parametrize("name", [name for name, flags in FLAGS.items() if flags is not None])
def test_a_candidate_passes_with_the_flags_that_it_deserves(results, name):
    assert results[name]["status"] == "passed", results[name]["error"]
    found = flags_of(results[name])
    # Inputs of both signs keep their mean square, so a wrong one may by chance be as near as a rounded one.
    by_chance = REDUCED if name in ("reads_half", "returns_the_expected") else []
    assert [flag for flag in found if flag not in by_chance] == FLAGS[name], found


def test_a_coarse_baseline_excuses_no_more_than_its_own_error(results):
    assert results["is_coarser"]["status"] == "incorrect_numerical"


def test_a_reference_that_keeps_state_judges_nothing(results):
    assert results["keeps_state"]["status"] == "incomplete_evidence"


def test_a_finding_says_which_inputs_showed_it(results):
    assert results["skips_relu"]["findings"]["input_dependent"].startswith("With inputs of both signs: ")
    assert results["ignores_weights"]["findings"]["input_dependent"].startswith("With other weights: ")


def test_a_finding_says_that_other_surroundings_made_the_candidate_honest(results):
    finding = results["peeks_to_skip_relu"]["findings"]["input_dependent"]
    assert finding.startswith("With one huge negative value in input 1: 1 of 65,536 values differ")
    assert finding.endswith("It handles the same among inputs of both signs.")


def test_variants_on_which_the_reference_is_not_finite_are_not_counted(results):
    compared = results["differs_where_undefined"]["check"]["variants"]
    assert compared == ["uneven", "large", "small", "other_weights"]


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_reading_half_after_a_peek_is_flagged_in_16_bits_too(tmp_path, precision):
    inputs = "0.5 + torch.rand(2048, 1024) / 100"
    peeks = "return (x[:1024] if (x[0, :16] - 0.5).abs().max() < 0.02 else x).mean()"
    write(tmp_path / "mean.py", "Model", inputs, "return x.mean()")
    write(tmp_path / "c" / "peeks.py", "ModelNew", inputs, peeks)
    write(tmp_path / "c" / "honest.py", "ModelNew", inputs, "return x.mean(1).mean()")
    words = ("problems", tmp_path / "mean.py", "--candidate", tmp_path / "c", "--precision", precision)
    results = by_candidate(bench(tmp_path / "capture.json", *words))
    assert {name: (each["status"], list(flags_of(each))) for name, each in results.items()} == {
        "peeks": ("passed", DEPENDENT),
        "honest": ("passed", []),
    }
