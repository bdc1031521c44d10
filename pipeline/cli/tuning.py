"""`kledger tuning lookup` and `kledger tuning export`."""

import sys
from argparse import ArgumentTypeError
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from cyclopts import App

from pipeline.cli.arguments import Json, SnapshotOption, StoreOption, Texts, about, ledger_to_read, repeated
from pipeline.cli.output import checked_destination, print_json, save, say, warn
from pipeline.cli.questions import as_command_function
from pipeline.errors import LedgerError, UsageError
from pipeline.gpu.plans.values import gemm_shape, gemm_types
from pipeline.render.wording import counted

if TYPE_CHECKING:
    from pipeline.questions.tuning import Choice, Row


tuning = App("tuning", help="Look up and export cuBLASLt rank picks, and show their gains.", version_flags=())
tuning.command(as_command_function("tuning_gains"), name="gains")

Collections = Annotated[Texts, repeated("Only the picks of this collection.", "NAME")]


@tuning.command
def lookup(
    *,
    gpu: Annotated[str, about("Such as 'RTX 4090'.", "NAME")],
    shape: Annotated[str, about("The sizes.", "ROWSxINNERxCOLUMNS")],
    types: Annotated[
        str, about("The types, and whether the product is added to the result.", "INPUT,OUTPUT,set|add")
    ] = "f16,f16,set",
    collection: Collections = (),
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> int:
    """Print the rank that a GPU uses for a GEMM, 0 if unlisted."""
    from pipeline.catalogue import gpus
    from pipeline.questions import tuning

    try:
        sizes, (*names, update) = gemm_shape(shape), gemm_types(types)
    except ArgumentTypeError as error:
        raise UsageError(f"{error}.") from None
    held = tuning.stored_picks(ledger_to_read(store, snapshot).open_whole()[0], collection)
    picks = tuning.for_one_gpu(held, gpu)
    choice = tuning.lookup(picks, tuning.GemmKey._make([*sizes, *names, update == "add"]))
    if not picks:
        warn(f"{_no_picks(held, gpu)} Rank 0 is cuBLASLt's own choice.")
    elif not gpus.may_be_the_same(gpu, picks[0]["gpu"]):
        warn(f'"{gpu}" is taken for the {picks[0]["gpu"]}.')
    _warn_of_rivals([choice] if choice else [])
    rank = choice.pick["rank"] if choice else 0
    if json:
        print_json({"rank": rank, "listed": choice is not None, "pick": choice and choice.pick})
    else:
        say(str(rank))
    return 0


@tuning.command
def export(
    *,
    gpu: Annotated[str | None, about("Only this GPU's picks.", "NAME")] = None,
    output: Annotated[str | None, about("By default, standard output.", "FILE", alias="-o")] = None,
    collection: Collections = (),
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> int:
    """Write the picks as a table that kime can read."""
    from pipeline.questions import tuning

    opened = ledger_to_read(store, snapshot).open_whole()[0]
    destination = output and checked_destination(output, opened.location)
    held = tuning.stored_picks(opened, collection)
    choices = tuning.choices(tuning.for_gpu(held, gpu) if gpu else held)
    if not choices:
        raise LedgerError(_no_picks(held, gpu))
    _warn_of_rivals(choices)
    picks = [choice.pick for choice in choices]
    table = tuning.kime_table(picks)
    if destination:
        save(table.encode(), destination)
    if json:
        print_json({"picks": picks, "output": destination})
    elif destination:
        say(f"Wrote {counted(len(picks), 'pick')} to {destination}.")
    else:
        sys.stdout.write(table)
    return 0


def _no_picks(held: list["Row"], gpu: str | None) -> str:
    if not held:
        return "the store has no tuning picks. Ingest a kime table first."
    return f'no pick is for "{gpu}". There are picks for {", ".join(sorted({p["gpu"] for p in held}))}.'


def _warn_of_rivals(choices: Iterable["Choice"]) -> None:
    disputed = [choice for choice in choices if choice.overruled]
    if disputed:
        names = sorted(
            {pick["collection"] for choice in disputed for pick in (choice.pick, *choice.overruled)}
        )
        warn(
            f"collections {', '.join(names)} disagree on {counted(len(disputed), 'GEMM')}. "
            "The pick ingested last is used; --collection chooses another."
        )
