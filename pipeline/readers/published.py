"""Derives the table columns of an imported run from its manifests, and the labels of an exported run.

When we export a run, labels carry the columns that its manifests cannot. Labels are not hashed, so they do
not change its digest.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import orjson

from pipeline.readers.kernelbench_upstream import FORMAT as UPSTREAM_SOURCE
from pipeline.records import hardware
from pipeline.records.canonical import canonical
from pipeline.records.observation import (
    NO_LABELS,
    Environment,
    Flag,
    Implementation,
    Labels,
    Manifests,
    Observation,
    Protocol,
    Status,
    Workload,
    instant,
)
from pipeline.records.resource import TITLE_LENGTH, Resource, cut
from pipeline.records.timing import Timing, summarised
from pipeline.records.units import Unit

Columns = dict[str, Any]

_UPSTREAM_DIGITS = 3
# The newest pin at which upstream did not cast its inputs. After it, tensors do not show the precision.
_LAST_UNCAST_PIN = "2026-03-05T08:38:15.000Z"
_MODULE_ADDRESS = re.compile(r"/KernelBench/(level[^/]*)/([^/]+)$")
# A bundle appends part of the digest to a name that it holds twice.
_UNNAMED_PROBLEM = re.compile(r"kernelbench-l[a-z0-9-]*?-(\d{1,9})(?:-[0-9a-f]{12})?")
_PARAMETER = re.compile(r" ([^\s=]+)=")


def _time(text: str) -> str:
    return instant(datetime.fromisoformat(text))


# The columns that a label can give, each with how its text is read.
_LABELLED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("gpu", "level", "problem", "problem_digest", "parameters", "implementation"), str),
    **dict.fromkeys(("role", "mode", "model", "error", "precision", "cache", "flags"), str),
    **dict.fromkeys(("problem_id", "sample_id", "significant_digits"), int),
    "recorded_at": _time,
}


@dataclass(frozen=True, eq=False)
class _ImportedWorkload(Workload):
    """A workload of which only the columns are known."""

    digest: str | None = None

    @property
    def module_digest(self) -> str | None:
        return self.digest


def observation(position: str, manifests: Manifests, ours: bool, flags: tuple[str, ...] = ()) -> Observation:
    """Build an imported run. `ours` means that one of our readers first made it. Raises BadEntry."""
    spec, known = manifests.run.manifest["spec"], _columns(manifests, ours)
    for column in ("problem_id", "sample_id", "significant_digits"):
        canonical(known[column])  # refuses an integer that no table can hold
    timer = manifests.protocol.manifest["spec"]["measurement"]["timer"]
    return Observation(
        position,
        manifests.run.digest,
        _ImportedWorkload(
            known["problem"],
            parameters=orjson.loads(known["parameters"] or "{}"),
            level=known["level"],
            problem_id=known["problem_id"],
            digest=known["problem_digest"],
        ),
        Implementation(*(known[name] for name in ("implementation", "role", "mode", "model", "sample_id"))),
        Protocol(
            manifests.protocol.manifest["spec"]["harness"]["name"],
            None if timer == hardware.UNKNOWN else timer,
            cache=known["cache"],
            digits=known["significant_digits"],
        ),
        Environment(known["gpu"]),
        spec["status"],
        _timing(spec) if spec["status"] == Status.PASSED and "timing" in spec else None,
        error=known["error"],
        flags=tuple(sorted({*(known["flags"] or "").split(), *flags})),
        observed_at=_time(spec["observedAt"]),
        recorded_at=known["recorded_at"],
        precision=known["precision"],
        published=manifests,
        labels=Labels.from_metadata(_labels(manifests.run)) if ours else NO_LABELS,
    )


def labels_for(row: Mapping[str, Any], manifests: Manifests) -> dict[str, str]:
    """A run's labels, with one for each column of its `row` that its manifests alone would not give."""
    labels, known = dict(_labels(manifests.run)), _columns(manifests, ours=True)
    row = {**row, "flags": " ".join(row["flags"]) or None, "recorded_at": instant(row["recorded_at"])}
    for column in _LABELLED:
        if row[column] != known[column]:
            rest = "" if row[column] is None else str(row[column])
            for part in count(1):
                labels[_label_name(column, part)] = text = cut(rest, TITLE_LENGTH)
                if not (rest := rest[len(text) :]):
                    break
    return labels


def _label_name(column: str, part: int) -> str:
    """Text that is too long for one label goes on in `error_2`, `error_3` and so on."""
    return column if part == 1 else f"{column}_{part}"


def _labels(resource: Resource) -> Mapping[str, str]:
    labels: Mapping[str, str] = resource.manifest["metadata"].get("labels", {})
    return labels


def _columns(manifests: Manifests, ours: bool) -> Columns:
    spec = manifests.run.manifest["spec"]
    upstream = spec.get("sourceNative", {}).get("source") == UPSTREAM_SOURCE
    notes = manifests.protocol.manifest["spec"].get("comparability", {}).get("notes", "")
    cache = re.search(r"L2 cache: (cold|warm)\.$", notes)
    known = {
        **_workload_columns(manifests.operation, manifests.workload, ours),
        **_implementation_columns(manifests.implementation, ours),
        "gpu": _gpu(manifests.environment, ours),
        "cache": cache and cache[1],
        "error": None,
        "recorded_at": _time(spec["observedAt"]),
        "significant_digits": _UPSTREAM_DIGITS if upstream else None,
    }
    if upstream or not ours:
        tensors = [
            each["tensor"] for each in manifests.operation.manifest["spec"]["inputs"] if "tensor" in each
        ]
        dtypes = [tensor["dtype"] for tensor in tensors]
        known["precision"] = next((dtype for dtype in dtypes if re.match(r"(fp|bf)\d", dtype)), None)
        if upstream and known["recorded_at"] > _LAST_UNCAST_PIN:
            known["precision"] = None
        applies = {
            Flag.HARDWARE_UNKNOWN: known["gpu"] is None,
            Flag.PROBLEM_UNKNOWN: upstream and dtypes == [hardware.UNKNOWN],
        }
        known["flags"] = " ".join(flag for flag in applies if applies[flag]) or None
    else:
        known["precision"] = known["flags"] = None

    labels = _labels(manifests.run) if ours else {}
    for column in labels.keys() & _LABELLED.keys():
        names = takewhile(labels.__contains__, (_label_name(column, part) for part in count(1)))
        text = "".join(labels[name] for name in names)
        known[column] = _LABELLED[column](text) if text else None
    return known


@lru_cache(maxsize=4096)
def _workload_columns(operation: Resource, workload: Resource, ours: bool) -> Columns:
    spec, metadata = operation.manifest["spec"], operation.manifest["metadata"]
    artifact = spec.get("reference", {}).get("artifact", {})
    expression = spec["semantics"].get("expression", "")
    level, problem, number = None, metadata.get("title", metadata["name"]), None
    if address := _MODULE_ADDRESS.search(artifact.get("uri", "")):
        level, problem = address.groups()
    elif ours and "level" in _labels(operation):
        level, problem = _labels(operation)["level"], _labels(operation).get("problem")
    if level:
        number = (
            re.match(r"(\d{1,9})(?!\d)", problem) if problem else _UNNAMED_PROBLEM.fullmatch(metadata["name"])
        )

    parameters = dict(workload.manifest["spec"].get("axes", {}))
    if ours:
        _, *pairs = _PARAMETER.split(expression.removeprefix(problem or ""))
        parameters |= {
            key: value for key, value in zip(pairs[::2], pairs[1::2], strict=True) if key != "precision"
        }
    return {
        "level": level,
        "problem": problem,
        "problem_id": number and int(number[1]),
        "problem_digest": artifact.get("digest"),
        "parameters": canonical(parameters).decode() if parameters else None,
    }


def _implementation_columns(implementation: Resource, ours: bool) -> Columns:
    metadata, labels = implementation.manifest["metadata"], _labels(implementation)
    interface = implementation.manifest["spec"]["callable"].get("interface", "")
    name, mode, sample_id = metadata.get("title", metadata["name"]), None, None
    baseline = labels.get("role") == "baseline" or {"name": "baseline"} in metadata.get("authors", ())
    if ours and "implementation" in labels:
        name, mode, sample_id = labels["implementation"], labels.get("mode"), labels.get("sample_id")
    elif ours and interface.startswith("torch_"):
        name = mode = "torch" if interface == "torch_eager" else interface.replace("_", "-")
        baseline = True
    return {
        "implementation": name,
        "role": "baseline" if baseline else "candidate",
        "mode": mode,
        "model": labels.get("model"),
        "sample_id": None if sample_id is None else int(sample_id),
    }


def _gpu(environment: Resource, ours: bool) -> str | None:
    described = environment.manifest["spec"]["hardware"]
    product, form_factor = described["product"], described.get("formFactor")
    if product == hardware.UNKNOWN:
        return None
    title: str = environment.manifest["metadata"].get("title", "")
    titled = hardware.lookup(title)
    if ours and (titled.product, titled.form_factor) == (product, form_factor):
        return title
    return hardware.driver_name(product, form_factor) or str(product)


def _timing(spec: Mapping[str, Any]) -> Timing:
    stated, latency = spec["timing"], spec["timing"]["latencyNs"]
    statistic = stated["primaryStatistic"] if stated["primaryStatistic"] in latency else None
    deviations = [
        each["value"]
        for each in spec.get("measurements", ())
        if (each["metric"], each["statistic"], each["unit"]) == ("latency", "std", "ns")
    ]
    timing = summarised(
        Unit.NS,
        **{name: latency.get(name) for name in ("mean", "median", "minimum", "maximum")},
        std=deviations[0] if deviations else None,
        samples=stated.get("samples"),
        statistic=statistic if statistic in ("mean", "median") else None,
    )
    timing.p05, timing.p95 = latency.get("p05"), latency.get("p95")
    if statistic in ("minimum", "maximum", "p05", "p95") and latency[statistic]:
        timing.statistic = statistic
    # Never compute an interval here: the source may have left it out for a reason.
    timing.interval = list(map(int, latency.get("confidence95", ()))) or None
    return timing
