"""`kledger snapshot` and `kledger changes`."""

from typing import Annotated, Literal

from pipeline.cli.arguments import (
    Json,
    StoreOption,
    Texts,
    about,
    asked_format,
    ledger_to_read,
    ledger_with_workers,
    repeated,
)
from pipeline.cli.output import draft_file, print_file, print_json, print_table, say
from pipeline.errors import UsageError
from pipeline.render.wording import counted

_LISTED = 20


def snapshot(
    name: Annotated[str | None, about("Without it, the snapshots are listed.")] = None,
    /,
    *,
    collection: Annotated[Texts, repeated("Only this collection.", "NAME")] = (),
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Freeze the tables under a name, or list the snapshots.

    A snapshot is made to be passed on, so home folders and credentials are hidden in it.
    """
    if name is None:
        if collection:
            raise UsageError("--collection goes with the name of a new snapshot.")
        listed = ledger_to_read(store, None).snapshots()
        if json:
            print_json({"snapshots": [each._asdict() for each in listed]})
        elif listed:
            rows = [(each.name, each.created_at[:19], f"{each.runs:,}", each.digest) for each in listed]
            print_table(["Snapshot", "Made (UTC)", "Runs", "Digest"], rows, right=[2])
        else:
            say("There is no snapshot. Make one with kledger snapshot NAME.")
        return 0
    with ledger_with_workers(store, None, None) as ledger:
        made = ledger.snapshot(name, collections=collection)
    if json:
        print_json(made._asdict())
    else:
        say(f"Froze {counted(made.runs, 'run')} in {made.location}")
        say(f"Cite it as {made.digest}")
    return 0


def changes(
    *,
    since: Annotated[str, about("The snapshot.", "NAME")],
    format: Annotated[Literal["table", "csv", "json"] | None, about("By default, table.")] = None,
    store: StoreOption = None,
    snapshot: Annotated[str | None, about("List the changes up to this snapshot.", "NAME")] = None,
    json: Json = False,
) -> int:
    """List the runs that were added and withdrawn since a snapshot."""
    import duckdb
    import orjson

    from pipeline.ledger import Ledger
    from pipeline.questions.changes import ADDED, WITHDRAWN
    from pipeline.render.result_files import write_csv

    chosen = asked_format(format, json)
    changes = Ledger(store).changes(since, until=snapshot)
    added, withdrawn = (changes.filter(change=each).drop("change") for each in (ADDED, WITHDRAWN))
    if chosen == "json":
        lists = {ADDED: added.drop("action", "replaced_by"), WITHDRAWN: withdrawn}
        print_json({"since": since} | {name: orjson.loads(rows.write_json()) for name, rows in lists.items()})
    elif chosen == "csv":
        with draft_file() as draft, duckdb.connect() as connection:
            write_csv(connection.execute("SET TimeZone = 'UTC'").from_arrow(changes.to_arrow()), draft)
            print_file(draft)
    else:
        say(f"Since {since}: {counted(len(added), 'run')} added, {len(withdrawn):,} withdrawn.")
        counts = (
            changes.group_by("collection", "change", "action").len().sort("collection", "change", "action")
        )
        rows = [
            (name, " by ".join(filter(None, why)), f"{runs:,}")
            for name, *why, runs in counts.head(_LISTED).rows()
        ]
        if rows:
            print_table(["Collection", "Change", "Runs"], rows, right=[2])
            more = f"{len(counts) - _LISTED:,} more lines are left out. " * (len(counts) > _LISTED)
            say(f"{more}--format csv or json lists each run.")
    return 0
