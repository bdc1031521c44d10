"""`kledger export`."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter

from pipeline.cli.arguments import Json, SnapshotOption, StoreOption, Texts, about, ledger_to_read, switch
from pipeline.cli.output import checked_destination, print_json, progress, save, say, warn
from pipeline.errors import UsageError
from pipeline.render.wording import counted

if TYPE_CHECKING:
    import polars as pl

    from pipeline.store.store import Store

_BASELINE = "kernelbench-baseline"
_GROUP = Group(
    "Selection", help="Each names a column of the runs, and may be repeated for more values.", sort_key=1
)
Values = Annotated[Texts, Parameter(group=_GROUP, metavar="VALUE", show_default=False)]


@Parameter(name="*")
@dataclass
class Selection:
    collection: Values = ()
    source: Values = ()
    gpu: Values = ()
    operation: Values = ()
    level: Values = ()
    mode: Values = ()
    status: Values = ()
    role: Values = ()
    implementation: Values = ()
    model: Values = ()
    problem: Values = ()
    precision: Values = ()
    timer: Values = ()
    cache: Values = ()
    input_digest: Values = ()
    commit: Values = ()
    branch: Values = ()


def export(
    *,
    output: Annotated[
        str, about("A folder for the dataset or for bundles, or the baseline file.", "PATH", alias="-o")
    ],
    format: Annotated[
        Literal["bundles", "dataset", "kernelbench-baseline"], about("What to write.")
    ] = "bundles",
    selection: Selection | None = None,
    before: Annotated[str | None, about("Only runs that were recorded before this (UTC).", "TIME")] = None,
    newest: Annotated[bool, switch("In a baseline file, take each problem's newest timing.")] = False,
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> None:
    """Write the dataset, KernelIndex bundles or a KernelBench baseline file."""
    from pipeline.dataset.writing import write_dataset
    from pipeline.questions.export import held_values, select
    from pipeline.records.context import parse_settings

    if newest and format != _BASELINE:
        raise UsageError(f"--newest goes with --format {_BASELINE}.")
    wanted = {column: list(values) for column, values in vars(selection or Selection()).items() if values}
    for column in wanted.keys() & {"level", "precision"}:
        wanted[column] = [parse_settings({column: value})[column] for value in wanted[column]]
    until = None if before is None else _time(before)

    opened, survey = ledger_to_read(store, snapshot).open_whole()
    if format == "dataset":
        place = (
            output
            if "://" in output
            else str(checked_destination(f"{output}/README.md", opened.location).parent)
        )
        with progress() as report:
            written = write_dataset(opened, survey, place, held_values(opened, wanted), until, report)
        count, files = sum(written.runs.values()), [f"{written.location}/{key}" for key in written.files]
    elif format == _BASELINE:
        count, files = _write_baseline(opened, select(opened, wanted, until), output, newest)
    else:
        count, files = _write_bundles(opened, select(opened, wanted, until), output)
    if json:
        print_json({"format": format, "runs": count, "files": files})
    else:
        packed = (
            ""
            if format == _BASELINE
            else f" in {counted(len(files), 'bundle' if format == 'bundles' else 'file')}"
        )
        say(f"Wrote {counted(count, 'run')}{packed} to {output}.")


def _time(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (OverflowError, ValueError):
        raise UsageError(f"--before: expected a time such as 2026-03-05, not {text!r}.") from None


def _write_bundles(store: "Store", runs: "pl.DataFrame", output: str) -> tuple[int, list[str]]:
    from pipeline.questions.export import as_bundles
    from pipeline.readers import readers

    folder, files = Path(output).expanduser(), []
    if not folder.exists():
        checked_destination(output, store.location).mkdir()
    elif not folder.is_dir() or any(folder.iterdir()):
        # Bundles from an earlier export would be taken for part of this one.
        raise UsageError(f"--output {output} is in use. Name a new or empty folder.")
    for name, bundle in as_bundles(store, runs, own_sources=readers()):
        save(bundle, folder / name)
        files.append(str(folder / name))
    return len(runs), files


def _write_baseline(store: "Store", runs: "pl.DataFrame", output: str, newest: bool) -> tuple[int, list[str]]:
    from pipeline.questions.export import as_baseline
    from pipeline.readers.kernelbench.timing_file import split_name

    path = checked_destination(output, store.location)
    mode, levels = as_baseline(store, runs, newest, warn)
    if (implied := split_name(path.stem)[0].name) != mode:
        warn(f"{path.name} holds {mode}, but its name reads as {implied}, and only the name gives the mode.")
    save(f"{json.dumps(levels, indent=4)}\n".encode(), path)
    return sum(map(len, levels.values())), [str(path)]
