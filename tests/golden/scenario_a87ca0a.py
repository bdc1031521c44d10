"""Drives every command through `python -m pipeline` alone, so that any release can run it.

`python -m tests.golden.scenario_a87ca0a CHECKOUT` records what that checkout answers.
A recording is never made anew.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from tests.support.forks import forked
from tests.support.ledger import ROOT
from tests.support.own_results import FILES, H100
from tests.support.repository import SCALE, SOFTMAX, sample_repository, timing_file
from tests.support.results import GPU, evaluation

# A local input's id is a hash of its path, which is another one in each test.
_VARYING = re.compile(r'"(input_id|ingested_at)": "[^"]+"')
_COMMANDS = {
    "run": "run --repo upstream --history --inbox inbox",
    "ingest": "ingest results --set precision=fp32",
    "ingest again": "ingest results",
    "ingest a correction": "ingest results/formats/times.csv --set timer=cuda_events",
    "ingest a refusal": "ingest loose/eval_results.json",
    "score": "score level1_coder --baseline host",
    "compare": "compare H100_Modal/torch H100_Modal/torch-compile-inductor",
    "regressions": "regressions",
    "show": "show H100_Modal/torch/level1/1_",
    "export bundles": "export --collection T4_modal -o exported",
    "export a baseline": "export --format kernelbench-baseline --collection host -o host.json",
    "tuning lookup": "tuning lookup --gpu L4 --shape 32x64x128 --types f32,f32,set",
    "tuning export": "tuning export --gpu L4",
    "report": "report -o report.html",
    "remove": "remove results/formats/sweep.txt",
    "verify": "verify",
    "rebuild": "rebuild",
}


class Checkout:
    """Runs the code of one checkout in `folder`, on the store there. Only this checkout's can be forked."""

    def __init__(self, checkout, folder, fork=False):
        self._folder, self._forks = folder, fork and checkout == ROOT
        self._environment = os.environ | {
            "PYTHONPATH": str(checkout),
            "KLEDGER_STORE": str(folder / "store"),
            "KLEDGER_GITHUB_API_URL": "http://127.0.0.1:1",
        }

    def python(self, *words):
        options = {"cwd": self._folder, "env": self._environment}
        if self._forks and words[0] == "-m":
            done = forked(*words[1:], **options)
        else:
            done = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
        assert done.stdout, done.stderr
        return {"status": done.returncode, "json": json.loads(done.stdout)}

    def kledger(self, *words):
        return self.python("-m", "pipeline", *words, "--json")


def record(checkout, folder):
    """What the code in `checkout` answers and stores, with `folder` written as `{folder}`."""
    write_files(folder)
    kledger = Checkout(checkout, folder).kledger
    answers = {name: kledger(*line.split()) for name, line in _COMMANDS.items()}
    del answers["report"]["json"]["bytes"]
    answers["query"] = kledger("query", "SELECT gpu, count(*) AS runs FROM runs GROUP BY ALL ORDER BY ALL")
    (exported,) = (folder / "exported").iterdir()
    answers["export bundles"]["json"]["files"] = [f"exported/{_with_plain_names(exported).name}"]
    answers["validate"] = kledger("validate", *sorted(map(str, (folder / "exported").iterdir())))

    def rows(table, columns):
        files = str(folder / f"store/tables/{table}/**/*.parquet")
        return (
            duckdb.connect()
            .execute(f"SELECT {columns} FROM read_parquet(?) ORDER BY ALL", [files])
            .fetchall()
        )

    bundles = [_with_plain_names(file) for file in list(folder.glob("store/bundles/*/*"))]
    stored = {
        "runs": rows("runs", "external_id, measurement_key, run_digest"),
        "upstream inputs": [
            row for row in rows("inputs", "origin, input_id") if row[0].startswith("github:")
        ],
        "bundles": sorted(f"{file.parent.name}/{file.name}" for file in bundles),
    }
    text = json.dumps({"commands": answers, "stored": stored}).replace(str(folder), "{folder}")
    return json.loads(_VARYING.sub(r'"\1": "(varies)"', text))


def _with_plain_names(bundle):
    """Rewrites a bundle as a87ca0a named operations: only a repeated name ends in part of a digest."""
    text, seen = bundle.read_text(), set()
    for operation in json.loads(text)["operations"]:
        plain = re.sub(r"-[0-9a-f]{12}$", "", name := operation["metadata"]["name"])
        text = text if plain in seen else text.replace(f'"name":"{name}"', f'"name":"{plain}"')
        seen.add(plain)
    bundle.unlink()
    bundle = bundle.with_stem(bundle.stem[:-32] + hashlib.sha256(text.encode()).hexdigest()[:32])
    bundle.write_text(text)
    return bundle


def write_files(folder):
    sample_repository(folder / "upstream")
    (folder / "inbox").mkdir()
    files = {f"results/formats/{name}": text for name, (_, text) in FILES.items()}
    files["results/host/baseline_time_torch.json"] = timing_file({SCALE: 2.0, SOFTMAX: 1.5}, GPU)
    files["results/level1_coder/eval_results.json"] = json.dumps(evaluation(3))
    files["results/level1_coder/generation_config.yaml"] = "model_name: coder\n"
    files["loose/eval_results.json"] = json.dumps(evaluation(1))
    nights = [f"add,{H100},2026-01-{day:02},{1 + (day > 6) + day / 1000}\n" for day in range(1, 13)]
    files["results/nightly/log.csv"] = "kernel,gpu,date,mean_ms\n" + "".join(nights)
    # The changelog's upgrade step for repeated bare times.
    files["kledger.toml"] = '[[mapping]]\nfiles = "times.jsonl"\nstatistic = "sample"\n'
    for number, (name, text) in enumerate(files.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1_750_000_000 - number,) * 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(record(Path(sys.argv[1]).resolve(), Path(scratch).resolve()), indent=1))
