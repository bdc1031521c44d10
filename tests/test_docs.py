"""The README and the manual are true: their commands and code run, and their links lead somewhere."""

import ast
import io
import json
import os
import re
import shlex
import shutil
import sys

import pytest

from pipeline import readers, reference
from pipeline.cli.main import parse
from pipeline.sources.catalogs import CATALOGS
from tests.support.github import GitHubServer
from tests.support.ledger import ROOT, Ledger
from tests.support.public_gemms import add_public_gemms
from tests.support.repository import H100, SCALE, SOFTMAX, git, sample_repository, timing_file, timing_path
from tests.support.results import GPU, baseline, evaluation

pytestmark = pytest.mark.long

README, INTERNALS = ROOT / "README.md", ROOT / "docs/internals.md"
GUIDES = [README, *sorted((ROOT / "docs").glob("*.md"))]
PAGES = [*GUIDES, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs/reference").glob("*.md"))]
# These need a GPU or a server, or never end. They have tests of their own, and are only parsed here.
ELSEWHERE = re.compile(r"kledger (bench|serve|ui)\b|s3://|--source liger")
BLOCK = re.compile(r"(?:as `([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(
    r"""^(?:\$ )?(kledger (?:"[^"]*"|\\\n|[^\n])*)\n((?:(?!\$ |kledger ).*\n)*)""", re.MULTILINE
)
# A row of each answer of the cookbook.
RECIPES = [
    {"gpu": H100, "fastest": "torch"},
    {"gpu": H100, "dtype": "bf16", "shapes": 11, "speedup": 0.909},
    {"gpu": H100, "kv_len": 4096, "gb_per_s": 2700.0},
    {"problem": "103_GELU_tanh.py"},
    {"collection": "h100-triton", "status": "incorrect_numerical", "runs": 1},
    {"collection": "h100-sweep", "precision": "bf16"},
    {"collection": "h100-triton", "runs": 16},
]
DECODE = "op,gpu,dtype,batch,seq_len,heads,kv_heads,head_dim,causal,mean_us\n"
DECODE += f"attention_decode,{H100},bf16,32,4096,64,8,128,true,199\n"


def blocks(page, language):
    return [text for _, each, text in BLOCK.findall(page.read_text()) if each == language]


@pytest.fixture(scope="module")
def public(tmp_path_factory):
    """A store as `make run` leaves it, with a small aiconfigurator."""
    ledger = Ledger(tmp_path_factory.mktemp("public"))
    repo = sample_repository(ledger.folder / "upstream")
    repo.commit({timing_path(): timing_file({SCALE: 0.4, SOFTMAX: 0.2})})
    ledger.sync(repo.path)
    ledger.ingest(ROOT / "data/samples")
    ledger.ingest(ledger.write("decode/times.csv", DECODE))
    add_public_gemms(ledger)
    return ledger


@pytest.fixture
def workplace(ledger, public, monkeypatch):
    """The checkout of a user who has that store, and the files that the pages speak of."""
    ledger.store = shutil.copytree(public.store, ledger.folder / "data/store")
    monkeypatch.chdir(ledger.folder)
    monkeypatch.delenv("KLEDGER_STORE")
    git(ledger.folder, "init", "--initial-branch=main")
    git(ledger.folder, "commit", "--allow-empty", "--message=Start")
    ledger.write("runs/my_run/eval_results.json", json.dumps(evaluation(2)).replace(GPU, H100))
    ledger.write("runs/my_run/generation_config.yaml", "level: 1\n")
    ledger.write("times.csv", "kernel,mean\ncopy,12.5\n")
    ledger.write("mapping.toml", '[[mapping]]\nproblem = "kernel"\ntiming = [{ mean = "mean", unit = "us" }]')
    ledger.write("question.sql", "SELECT count(*) FROM runs")
    ledger.write("table.txt", "NVIDIA L4 | 32 1024 1024 | f16 f16 set | 2\n")
    for scale, folder in enumerate(("results", "tonight", "last_night")):
        ledger.write(f"{folder}/baseline_time_torch.json", baseline(scale=1 + scale / 1000))
    ledger.ingest("runs", "table.txt")
    ledger.ingest("last_night", collection="nightly", observed_at="2025-01-01")
    ledger.ingest("tonight", collection="nightly")
    with GitHubServer(public.folder / "upstream") as server:
        server.use(monkeypatch)
        yield ledger


def run(ledger, line, aiconfigurator, monkeypatch):
    """Gives the lines that it printed. `aiconfigurator` is a clone to use in the place of GitHub's."""
    line = re.sub(r"--source aiconfigurator\S*", f"--source aiconfigurator={aiconfigurator}", line)
    command, *redirection = re.split(r" ([<>])>? (?=[\w.]+(?: +#.*)?$)", line.replace("\\\n", " "))
    words = []
    for word in shlex.split(command, comments=True)[1:]:
        words += map(str, ledger.folder.glob(word)) if word.endswith("*.json") else [word]
    if ELSEWHERE.search(line):
        assert callable(parse(words))
        return []
    if redirection[:1] == ["<"]:
        data = (ledger.folder / redirection[-1].split()[0]).read_bytes()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    result = ledger.cli(*words, store=False)
    assert result.status == 0, (line, result.err)
    return (result.out + result.err).splitlines()


@pytest.mark.parametrize(
    "page", [page for page in GUIDES if COMMAND.search(page.read_text())], ids=lambda page: page.name
)
def test_every_command_and_program_runs_and_prints_what_is_shown(page, workplace, public, monkeypatch):
    for name, language, text in BLOCK.findall(page.read_text()):
        if name:
            workplace.write(name, text)
        elif language == "python":
            exec(text, {})
        elif language in ("sh", "console"):
            for line, shown in COMMAND.findall(text):
                # The small aiconfigurator has other versions than the real one.
                line = line.replace("/0.24.0/", "/0.19.0/")
                printed = run(workplace, line, public.folder / "aiconfigurator", monkeypatch)
                if language == "console" and page != README:
                    assert set(shown.splitlines()) - {"…"} <= set(printed), line


def test_the_readmes_answer_is_aiconfigurators(ledger, monkeypatch):
    if not (clone := os.environ.get("AICONFIGURATOR_CLONE")):
        pytest.skip(f"AICONFIGURATOR_CLONE does not name a clone of {CATALOGS['aiconfigurator'].repository}")
    monkeypatch.setenv("KLEDGER_STORE", str(ledger.store))
    (fetch, _), (query, shown) = COMMAND.findall(blocks(README, "console")[0])
    run(ledger, f"{fetch} --offline", f"{clone}@095f58a5", monkeypatch)
    assert run(ledger, query, clone, monkeypatch) == shown.splitlines()


def test_each_recipe_of_the_cookbook_gives_its_answer_with_no_json(public, capsys):
    for sql, expected in zip(blocks(ROOT / "docs/queries.md", "sql"), RECIPES, strict=True):
        answer = Ledger(public.folder, capsys).cli("query", sql, "--json").json
        assert expected in [{name: row[name] for name in expected} for row in answer], sql
        assert "->" not in sql


def test_the_example_reader_needs_only_its_module(ledger, monkeypatch):
    (source,) = blocks(INTERNALS, "python")
    monkeypatch.setattr(
        readers, "__path__", [*readers.__path__, str(ledger.write("new/stopwatch.py", source).parent)]
    )
    readers.readers.cache_clear()
    try:
        summary = ledger.ingest(
            ledger.write("log/out.txt", "STOPWATCH softmax 4096 12.5us\nSTOPWATCH broken\n")
        )
    finally:
        readers.readers.cache_clear()
    assert (summary.added, summary.rejected) == (1, {"malformed_entry": 1})
    assert ledger.table().select("source", "median_ns").row(0) == ("stopwatch", 12_500)


def test_the_reference_is_what_the_code_gives():
    written = {page.name: page.read_text() for page in (ROOT / "docs/reference").iterdir()}
    assert written == reference.pages(), "Run: python -m pipeline.reference docs/reference"


def test_the_reference_has_each_reason_for_a_reject_and_no_other():
    files = [file for file in (ROOT / "pipeline").rglob("*.py") if file.name != "reference.py"]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    raised = {
        each.value
        for node in nodes
        if isinstance(node, ast.Call)
        and re.fullmatch(r"InputError|BadEntry|Reject|Refusal|.*\.reject", ast.unparse(node.func))
        for each in node.args
        if isinstance(each, ast.Constant) and re.fullmatch("[a-z_]+", str(each.value))
    }
    listed = {reason for reasons in reference.REJECTS.values() for reason in reasons}
    assert raised <= listed <= {node.value for node in nodes if isinstance(node, ast.Constant)}


def test_the_source_names_only_pages_that_exist():
    files = [file for top in ("pipeline", "benchmarks", "schemas") for file in (ROOT / top).rglob("*.*")]
    texts = (file.read_text() for file in files if file.suffix in (".py", ".toml", ".json", ".html"))
    named = {name for text in texts for name in re.findall(r"\bdocs/(?:reference/)?[\w-]+\.md", text)}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}
