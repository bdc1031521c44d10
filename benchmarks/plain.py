"""The yardstick: building, hashing and validating runs the plain way, with dicts, rfc8785 and jsonschema."""

import hashlib
import math
import random
import time

import rfc8785
from jsonschema import Draft202012Validator

from pipeline.records.validation import FILES, schema_documents

HOST = "H100_lab"
FILE = f"{HOST}/baseline_time_torch.json"
OBSERVED_AT = "2026-01-15T09:30:00.000Z"
REFERENCES = dict.fromkeys(
    ("implementationDigest", "workloadDigest", "protocolDigest", "environmentDigest"), "sha256:" + "5e" * 32
)


def inlined(node, file):
    """Looking references up on every run would slow the yardstick, and flatter every ratio."""
    if isinstance(node, list):
        return [inlined(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    own = {
        key: inlined(value, file) for key, value in node.items() if key not in ("$ref", "$defs", "$schema")
    }
    if "$ref" not in node:
        return own
    other, _, name = node["$ref"].partition("#/$defs/")
    document = schema_documents()[other or file]
    return inlined(document["$defs"][name] if name else document, other or file) | own


VALIDATOR = Draft202012Validator(inlined({"$ref": FILES["BenchmarkRun"]}, None))


def statistics(rng):
    """What KernelBench's harness writes for one timing: three digits, in milliseconds."""
    mean = math.exp(rng.uniform(math.log(0.01), math.log(300)))
    spread = rng.uniform(0.001, 0.05)
    figures = {"mean": 1, "std": spread, "min": 1 - spread, "max": 1 + 4 * spread}
    return {name: float(f"{mean * share:.3g}") for name, share in figures.items()} | {"num_trials": 100}


def entries(count, seed=1):
    rng = random.Random(seed)
    return [(f"{index % 250 + 1}_Fused_scale_softmax.py", statistics(rng)) for index in range(count)]


def plain_digest(problem, stats, references=REFERENCES):
    def ns(ms):
        return math.floor(ms * 1e6 + 0.5)

    half = 1.96 * stats["std"] / math.sqrt(stats["num_trials"])
    interval = [ns(max(stats["mean"] - half, stats["min"])), ns(stats["mean"] + half)]
    spec = {
        **references,
        "status": "passed",
        "timing": {
            "primaryStatistic": "mean",
            "samples": stats["num_trials"],
            "latencyNs": {
                "mean": ns(stats["mean"]),
                "minimum": ns(stats["min"]),
                "maximum": ns(stats["max"]),
                "confidence95": interval,
            },
        },
        "measurements": [{"metric": "latency", "unit": "ns", "statistic": "std", "value": ns(stats["std"])}],
        "sourceNative": {
            "source": "kernelbench",
            "benchmark": FILE,
            "externalId": f"{HOST}/torch/level1/{problem}",
            "metrics": {f"{name}_ms": stats[name] for name in ("mean", "std", "min", "max")},
        },
        "observedAt": OBSERVED_AT,
    }
    hashed = {"apiVersion": "kernelindex.dev/v1alpha1", "kind": "BenchmarkRun", "spec": spec}
    metadata = {"name": f"kernelbench-h100-lab-torch-l1-{problem.lower()}", "title": f"{problem} · {HOST}"}
    VALIDATOR.validate(hashed | {"metadata": metadata})
    return "sha256:" + hashlib.sha256(rfc8785.dumps(hashed)).hexdigest()


def rate(work, items):
    """Items a second of this process's CPU time."""
    start = time.process_time()
    for item in items:
        work(*item)
    return len(items) / (time.process_time() - start)


def plain_rate(count=1000):
    return rate(plain_digest, entries(count))
