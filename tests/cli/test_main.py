import subprocess
import sys

import pytest

from pipeline.asking import QUESTIONS
from pipeline.cli.main import main
from pipeline.signatures import arguments_of


def test_help_imports_nothing_heavy():
    code = "import sys; from pipeline.cli.main import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"dagster", "polars", "pyarrow", "duckdb", "httpx", "torch", "numpy", "jsonschema"}
    assert heavy & set(loaded.split()) == set()


def test_a_script_beside_kledger_hides_no_library(ledger):
    ledger.write("bin/jsonpath.py", "")
    script = ledger.write("bin/kledger", "from pipeline.cli.main import console\nraise SystemExit(console())")
    results = ledger.write("lab/times.json", {"rows": [{"op": "scan", "n": n, "mean_ms": n} for n in (1, 2)]})
    subprocess.run([sys.executable, script, "ingest", results, "--store", ledger.store], check=True)
    assert len(ledger.table()) == 2


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["ingest"], ["verify", "--workers", "0"]])
def test_wrong_usage_exits_2(arguments, capsys):
    assert main(arguments) == 2
    assert capsys.readouterr().err.startswith("error: ")


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_argument_of_a_question_is_one_of_its_command(name, capsys):
    assert main([*name.split("_"), "--help"]) == 0
    shown = capsys.readouterr().out
    assert [
        each.name for each in arguments_of(QUESTIONS[name]) if (each.flag or each.name.upper()) not in shown
    ] == []


def test_bash_completes_commands_flags_and_choices(capsys):
    main(["completion", "bash"])
    script = capsys.readouterr().out

    def completed(*words):
        ask = (
            f"COMP_WORDS=(kledger {' '.join(words)}); COMP_CWORD={len(words)}; "
            f"$(complete -p kledger | cut -d' ' -f3); echo ${{COMPREPLY[*]}}"
        )
        return subprocess.run(
            ["bash"], input=f"{script}\n{ask}", capture_output=True, text=True
        ).stdout.split()

    assert completed("lead") == ["leaderboard"]
    assert completed("compare", "--acr") == ["--across-gpus"]
    assert completed("score", "--over", "att") == ["attempted"]
