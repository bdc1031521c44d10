"""Runs whose every column a test chooses, to be asked about as if a store held them."""

import json
from datetime import UTC, datetime

import polars as pl

from pipeline.pages.layout import SourceQuestions
from pipeline.questions.run_sources import RunSource
from pipeline.store.columns import RUNS
from tests.support.own_results import H100

KNOWN = {
    **{
        "source": "capture",
        "collection": "lab",
        "external_id": "lab/1",
        "status": "passed",
        "suspect": False,
    },
    **{"latency_ns": 1_000_000, "statistic": "mean", "gpu": H100, "implementation": "torch", "flags": []},
    **{"level": "level1", "problem": "1_Op.py", "problem_digest": "sha256:a", "problem_id": 1},
    **{
        "precision": "fp32",
        "timer": "cuda_events",
        "cache": "cold",
        "recorded_at": datetime(2026, 1, 1, tzinfo=UTC),
    },
    **{
        "input_id": "1",
        "workload_digest": "sha256:w",
        "environment": "e",
        "family": "kernelbench_baseline_timing",
    },
    "software": {"framework": {"name": "pytorch", "version": "2.10"}},
}


class _HandMade(RunSource):
    location, inputs, public, kinds, collections = "", (), frozenset(), frozenset(), None

    def __init__(self, runs):
        rows = [
            run
            | {
                "run_digest": f"sha256:{number:064}",
                "gpu_name": run["gpu"],
                "work": {"dtype": run["precision"]},
            }
            | ({f"{run['statistic']}_ns": run["latency_ns"]} if run["statistic"] else {})
            | {"dataset_table": "kernelbench" if run["level"] else "other"}
            | {"protocol_digest": json.dumps({"comparability": {"family": run["family"]}})}
            | {"environment_digest": json.dumps({"software": run["software"], "id": run["environment"]})}
            for number, run in enumerate(runs)
        ]
        self._runs = pl.DataFrame(type(RUNS.empty).from_pylist(rows, RUNS.schema))
        self.collections = dict(self._runs["collection"].value_counts().rows())

    def runs(self, collections=None, tables=None, gpus=None):
        return self._runs.lazy().filter(
            pl.col("collection").is_in(list(self.collections if collections is None else collections))
        )

    def specs(self, digests):
        return {digest: json.loads(digest) for digest in digests}

    def is_current(self):
        return True


def run(**changes):
    """A run of which everything is known."""
    return KNOWN | changes


def holding(*runs):
    return SourceQuestions(_HandMade(runs))


def pair(a, b, **options):
    """What `compare --json` says of these two runs. None if they do not pair."""
    both = holding(a | {"input_id": "a"}, b | {"input_id": "b"})
    pairs = both.compare(
        f"{a['collection']}[input_id=a]", f"{b['collection']}[input_id=b]", **options
    ).to_dict()["pairs"]
    return pairs[0] if pairs else None
