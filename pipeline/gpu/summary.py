"""Summarises a capture for the terminal."""

from pathlib import Path
from statistics import fmean

from pipeline.gpu.findings import NO_CUSTOM_KERNEL, flags_of
from pipeline.gpu.jobs import Json
from pipeline.gpu.picking import typical_ns
from pipeline.gpu.weak_problems import weakness_in

_KIME_TYPES = {"fp16": "f16", "fp32": "f32"}
_MAX_ERROR_CHARACTERS = 200
_COPIED = ("id", "status", "error", "picked", "reported", "peak_memory_bytes", "passes", "constant_output")


def summarise(document: Json) -> list[Json]:
    """One row per result: its status, its mean, and the rates and speed-up that follow from that."""
    results = document["results"]
    means = {
        (result["id"], _work(result)): fmean(result["samples_ns"])
        for result in results
        if "samples_ns" in result
    }
    rows = []
    for result in results:
        row = {key: result[key] for key in _COPIED if key in result}
        if flags := flags_of(result):
            row["flags"] = flags
        if weakness := weakness_in(result):
            row["reason"] = weakness.reason
        if "samples_ns" in result:
            row["mean_ns"] = nanoseconds = fmean(result["samples_ns"])
            if baseline := means.get((result.get("baseline"), _work(result))):
                row["speedup"] = baseline / nanoseconds
            if "bytes" in result:
                row["gb_per_s"] = result["bytes"] / nanoseconds
            if "operations" in result:
                row["tera_ops_per_s"] = result["operations"] / nanoseconds / 1e3
        rows.append(row)
    return rows


def _work(result: Json) -> str:
    """What was computed. An id can occur twice, if a capture is resumed after its problem was edited."""
    return repr(result.get("problem") or result.get("operation"))


def to_json(path: Path, document: Json) -> Json:
    rows = summarise(document)
    if document["command"] == "audit":
        return {"audit": str(path), "results": rows}
    differences = {"differences": list(filter(_differs, rows))} if document["command"] == "reevaluate" else {}
    return {"capture": str(path), "results": rows, **differences}


def has_faults(document: Json) -> bool:
    """Whether a run failed, or an audit found a weak problem."""
    return any("error" in result or result.get("passes") for result in document["results"])


def lines(document: Json) -> list[str]:
    """The results as a text table, or for `tune` as the lines of a kime table."""
    if document["command"] == "tune":
        return _kime_lines(document)
    rows = summarise(document)
    if document["command"] == "audit":
        return _audit_lines(rows)
    reasons = [
        f"{row['id']}: {flag}: {_one_line(reason)}"
        for row in rows
        for flag, reason in row.get("flags", {}).items()
    ]
    ending = _difference_lines(rows) if document["command"] == "reevaluate" else reasons
    return _table(rows) + (["", *ending] if ending else [])


def _table(rows: list[Json]) -> list[str]:
    width = max((len(row["id"]) for row in rows), default=0)
    return [f"{row['id']:<{width}}  {_figures(row)}" for row in rows]


def _audit_lines(rows: list[Json]) -> list[str]:
    weak, failed = ([row for row in rows if key in row] for key in ("reason", "error"))
    answer = f"Weak problems: {len(weak)} of {len(rows) - len(failed)}."
    return [answer + (f" Not audited: {len(failed)}." if failed else ""), *_table(weak + failed)]


def _objections(row: Json) -> dict[str, str]:
    """The failure or the suspect flags of a row, each with its reason."""
    if "error" in row:
        return {row["status"]: row["error"]}
    return {flag: reason for flag, reason in row.get("flags", {}).items() if flag != NO_CUSTOM_KERNEL}


def _differs(row: Json) -> bool:
    """Whether our verdict differs from the one that the KernelBench run reported."""
    if row.get("reported") == "passed":
        return bool(_objections(row))
    return row.get("reported") == "failed" and row["status"] == "passed"


def _difference_lines(rows: list[Json]) -> list[str]:
    judged = [row for row in rows if row.get("reported") in ("passed", "failed")]
    differing = list(filter(_differs, judged))
    listed = [f"Our verdict differs on {len(differing)} of {len(judged)} kernels."]
    for row in differing:
        ours = " ".join(f"{name}: {_one_line(why)}" for name, why in _objections(row).items())
        listed.append(f"{row['id']}: {row['reported']} there; here {ours or 'passed'}")
    return listed


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text.split())))[:_MAX_ERROR_CHARACTERS]


def progress(results: list[Json]) -> str:
    rows = summarise({"results": results})
    shown = next((row for row in rows if row.get("picked")), rows[0])
    return _figures(shown).strip()


def _figures(row: Json) -> str:
    if "error" in row:
        return f"{row['status']}: {_one_line(row['error'])}"
    if "passes" in row:
        return str(row.get("reason", "sound"))
    formats = {
        "speedup": "{:.2f}× the baseline",
        "gb_per_s": "{:,.0f} GB/s",
        "tera_ops_per_s": "{:,.2f} Top/s",
    }
    extras = [text.format(row[key]) for key, text in formats.items() if key in row]
    return "  ".join([f"{row['mean_ns'] / 1e3:>11,.2f} µs", *extras, *row.get("flags", {})])


def _kime_lines(document: Json) -> list[str]:
    environment = document["environment"]
    by_gemm: dict[str, list[Json]] = {}
    for result in document["results"]:
        by_gemm.setdefault(str(result["gemm"]), []).append(result)
    versions = ", ".join(
        f"{title} {environment[key]}"
        for key, title in (("driver", "driver"), ("cuda", "CUDA"), ("cublaslt", "cuBLASLt"))
        if key in environment
    )
    table = [
        f"# Tuned on {versions}. Times are trimmed means, with a {document['protocol']['cache']} L2 cache."
    ]
    for ranks in by_gemm.values():
        gemm = ranks[0]["gemm"]
        types = f"{_KIME_TYPES[gemm['input']]} {_KIME_TYPES[gemm['output']]} {gemm['update']}"
        key = f"{environment['name']} | {gemm['rows']} {gemm['inner']} {gemm['columns']} | {types}"
        pick = next((result["rank"] for result in ranks if result.get("picked")), None)
        if pick is None:
            table.append(f"# {key}: {progress(ranks)}")
            continue
        times = " ".join(
            f"{typical_ns(r['samples_ns']) / 1e3:.2f}" if "samples_ns" in r else "inf" for r in ranks
        )
        table.append(f"{key} | {pick}    # {gemm['rows']} rows, us by rank: {times}")
    return table
