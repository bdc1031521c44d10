"""The commands and Python functions that f552598 documents, on files that give each of them an answer.

`python -m tests.golden.scenario_f552598 CHECKOUT` records what that checkout answers.
A recording is never made anew.
"""

import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from tests.golden.scenario_a87ca0a import Checkout, write_files
from tests.support.own_results import H100
from tests.support.results import evaluation

# These depend on the folder's path, or on when the scenario runs.
_VARYING = re.compile(r'"(input_id|replaced_by|ingested_at|created_at|at)": "[^"]+"')
_COMMANDS = {
    "run": "run --repo upstream --history --inbox inbox",
    "inspect a table": "inspect results/gemm/sweep.csv",
    "inspect an evaluation": "inspect results/level1_coder/eval_results.json",
    "ingest as a dry run": "ingest results --dry-run",
    "ingest": "ingest results --set precision=fp32",
    "ingest by a mapping": "ingest odd/times.csv --mapping mapping.toml",
    "ingest main": "ingest main --set collection=ci --set commit=aaaaaa1 --set branch=main",
    "ingest a change": "ingest change --set collection=ci --set commit=bbbbbb2 --set label.pr=7",
    "snapshot": "snapshot v1",
    "ingest a correction": "ingest odd/times.csv --set timer=cuda_events",
    "remove": "remove results/formats/sweep.txt",
    "list snapshots": "snapshot",
    "changes": "changes --since v1",
    "query a snapshot": "query 'SELECT count(*) AS runs FROM runs' --snapshot v1",
    "query workloads": "query 'SELECT operation, dtype, m, n, k, flops FROM workloads "
    "WHERE m > 0 ORDER BY ALL'",
    "score": "score level1_coder --baseline host",
    "score without a baseline": "score level1_rival --over attempted",
    "leaderboard": "leaderboard level1_coder level1_rival",
    "leaderboard with speeds": "leaderboard level1_coder level1_rival --baseline host --over attempted",
    "best gemm": "best gemm --gpu H100 --where m=512 --where n=1024 --where k=1024",
    "best of a problem": "best level1/1",
    "compare": "compare H100_Modal/torch H100_Modal/torch-compile-inductor",
    "compare as a gate": "compare ci@aaaaaa1 ci@bbbbbb2 --fail-on-regression 5",
    "regressions": "regressions nightly",
    "regressions as a gate": "regressions nightly --fail-on-regression 5",
    "history": "history add --where gpu=H100",
    "show": "show gemm/cublas/bf16/gemm/k=1024,m=512",
    "verify a snapshot": "verify --snapshot v1",
    "rebuild": "rebuild",
}
_PROGRAM = """
import json
import pipeline

def rows(frame, *columns):
    return sorted(frame.select(columns).rows(), key=str)

ledger = pipeline.Ledger("python-store")
summary = ledger.ingest("results", settings={"precision": "fp32"})
ledger.snapshot("v1")
removal = ledger.remove("results/formats/sweep.txt")
scored = pipeline.score("level1_coder", "host", over="attempted")
board = pipeline.leaderboard(["level1_coder", "level1_rival"], over="attempted")
compared = pipeline.compare("ci@aaaaaa1", "ci@bbbbbb2", fail_on_regression=5, thresholds={"scan*": 50})
best = pipeline.best("gemm", gpu="H100", where={"m": 512, "n": 1024, "k": 1024})
print(json.dumps({
    "ingest": [summary.added, summary.known, summary.rejected, summary.errors],
    "remove": [[each.origin, each.runs] for each in removal.inputs],
    "changes": len(ledger.changes("v1")),
    "verify": ledger.verify().faults,
    "table": rows(pipeline.table("runs").collect(), "external_id", "measurement_key", "run_digest"),
    "query": pipeline.query("SELECT gpu, count(*) FROM runs GROUP BY ALL ORDER BY ALL").rows(),
    "score": [scored.speeds.fast_p[1.0], rows(scored.to_polars(), "speedup")],
    "leaderboard": rows(board.to_polars(), "model", "level", "correct", "fast_1"),
    "compare": [compared.passed, rows(compared.to_polars(), "problem", "verdict", "speedup", "regression")],
    "regressions": pipeline.regressions("nightly").to_dict(),
    "history": pipeline.history("add", where={"gpu": "H100"}).to_dict(),
    "best": rows(best.frame, "implementation", "latency_ns"),
}, default=str))
"""


def record(checkout, folder):
    """What the code in `checkout` answers, with `folder` written as `{folder}`."""
    write_files(folder)
    _write_more_files(folder)
    code = Checkout(checkout, folder, fork=True)  # the other scenario starts Python for each command
    commands = {name: code.kledger(*shlex.split(line)) for name, line in _COMMANDS.items()}
    for snapshot in (commands["snapshot"]["json"], *commands["list snapshots"]["json"]["snapshots"]):
        snapshot["digest"] = "(varies)"
    # Runs that one command added or withdrew have no order.
    for runs in commands["changes"]["json"].values():
        if isinstance(runs, list):
            runs.sort(key=lambda run: run["run_digest"])
    text = json.dumps({"commands": commands, "functions": code.python("-c", _PROGRAM)["json"]})
    return json.loads(_VARYING.sub(r'"\1": "(varies)"', text.replace(str(folder), "{folder}")))


def _write_more_files(folder):
    def gate(softmax):
        rows = f"softmax,{H100},4096,{softmax},0.01,50\nscan,{H100},4096,2.0,0.01,50\n"
        return f"kernel,gpu,n,mean_ms,std_ms,trials\n{rows}"

    gemms = [
        f"gemm,{code},{H100},bf16,{m},1024,1024,{m / speed}\n"
        for code, speed in (("cublas", 64), ("tiled", 16))
        for m in (512, 1024)
    ]
    files = {
        "results/gemm/sweep.csv": "op,implementation,gpu,dtype,m,n,k,mean_us\n" + "".join(gemms),
        "results/level1_rival/eval_results.json": json.dumps(evaluation(2, scale=0.5)),
        "results/level1_rival/generation_config.yaml": "model_name: rival\n",
        "odd/times.csv": "what,width,took\nrope,64,3.5\nrope,128,6.25\n",
        "mapping.toml": '[[mapping]]\nproblem = "what"\nparameters = ["width"]\n'
        'timing = [{ median = "took", unit = "us" }]\n',
        "main/times.csv": gate(1.0),
        "change/times.csv": gate(1.25),
    }
    for number, (name, text) in enumerate(files.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1_760_000_000 + number,) * 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(record(Path(sys.argv[1]).resolve(), Path(scratch).resolve()), indent=1))
