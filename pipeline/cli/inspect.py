"""`kledger inspect`: how a file would be read. What it prints is TOML, for `kledger ingest --mapping`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from pipeline.cli.arguments import Json, StoreOption
from pipeline.cli.ingest import Columns, Format, MappingFile, SettingsOption, settings_of
from pipeline.cli.output import print_json, say
from pipeline.render.wording import counted, duration

if TYPE_CHECKING:
    from pipeline.inspection import Inspection

_WIDEST_CELL = 48


def inspect(
    file: str,
    /,
    *,
    format: Format = None,
    settings: SettingsOption = (),
    columns: Columns = (),
    mapping: MappingFile = None,
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Show how a file would be read, and print a mapping to edit."""
    from pipeline import inspection

    given = settings_of(settings, columns)
    found = inspection.inspect(file, store, given, format, mapping)
    if json:
        print_json(asdict(found))
        return 0
    for line in _report(found):
        say(f"# {line}".rstrip())
    if found.toml:
        print(f"\n{found.toml}")
    return 0


def _report(found: "Inspection") -> list[str]:
    source = {None: "", "given": ", by your mapping", "proposed": ", by the vocabulary"}
    how = source.get(found.mapping_source, f", by the shipped mapping for {found.mapping_source}")
    outcome = f"{counted(found.run_count, 'run')}, {counted(found.reject_count, 'reject')}"
    if found.questions:
        outcome = f"it needs {counted(len(found.questions), 'answer')}, marked ANSWER below"
    lines = [f"{found.origin}: {found.format}{how}: {outcome}."]
    lines += [f"Refused: {found.error}"] * bool(found.error and not found.questions)
    lines += [f"Warning: {warning}" for warning in found.warnings]
    lines += [f"Reject: {reject['position']}: {reject['message']}" for reject in found.rejects]
    fields = [
        (each["name"], ", ".join(each["roles"]) or "not read", each["example"]) for each in found.fields
    ]
    runs = [
        (
            run["problem"],
            run["implementation"],
            " ".join(f"{key}={value}" for key, value in run["parameters"].items()),
            run["gpu"] or "",
            run["status"],
            duration(run["latency_ns"]),
        )
        for run in found.runs
    ]
    lines += _aligned(("field", "role", "first value"), fields)
    lines += _aligned(("problem", "implementation", "parameters", "gpu", "status", "time"), runs)
    return lines + ["", "Save this output, edit it, and pass it to kledger ingest --mapping."] * bool(
        found.toml
    )


def _aligned(headings: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    cells = [
        [c if len(c) <= _WIDEST_CELL else c[: _WIDEST_CELL - 1] + "…" for c in r] for r in (headings, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["", *("  ".join(map(str.ljust, row, widths)) for row in cells)] if rows else []
