"""`kledger verify`, `rebuild`, `remove` and `validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline.cli.arguments import (
    Cluster,
    Json,
    SnapshotOption,
    StoreOption,
    Texts,
    WorkersOption,
    about,
    ledger_with_workers,
    repeated,
    report_gaps,
    switch,
)
from pipeline.cli.output import print_error, print_json, say, warn
from pipeline.errors import InputError
from pipeline.render.wording import counted

if TYPE_CHECKING:
    from pipeline.records.documents import DocumentCheck


def verify(
    *,
    workers: WorkersOption = None,
    cluster: Cluster = None,
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> int:
    """Recheck every byte, digest, reference and count."""
    with ledger_with_workers(store, workers, cluster) as ledger:
        findings = ledger.at(snapshot).verify()
    for fault in findings.faults:
        print_error(fault)
    checked = {name: findings.checked[name] for name in ("runs", "resources", "bundles", "blobs", "receipts")}
    if json:
        print_json({"ok": not findings.faults, "checked": checked, "faults": findings.faults})
    else:
        verdict = counted(len(findings.faults), "fault") if findings.faults else "all sound"
        say(f"Checked {', '.join(counted(count, name[:-1]) for name, count in checked.items())}: {verdict}.")
    return int(bool(findings.faults))


def rebuild(
    *,
    no_bundles: Annotated[bool, switch("Make the tables only, and delete the bundles.")] = False,
    workers: WorkersOption = None,
    cluster: Cluster = None,
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Remake the tables and bundles from raw/."""
    with ledger_with_workers(store, workers, cluster) as ledger:
        survey = ledger.rebuild(bundles=not no_bundles)
    report_gaps(survey.gaps)
    tables = f"{survey.location}/tables"
    inputs, runs = survey.inputs, sum(each.runs for each in survey.inputs)
    if json:
        print_json({"inputs": len(inputs), "runs": runs, "tables": tables})
    else:
        say(f"Rebuilt {counted(runs, 'run')} from {counted(len(inputs), 'input')} in {tables}.")
    return int(bool(survey.gaps))


def remove(
    *targets: Annotated[str, about("A file, a folder or an input's digest.")],
    collection: Annotated[Texts, repeated("All inputs of this collection.", "NAME")] = (),
    newest: Annotated[bool, switch("Only the last version of each path.")] = False,
    all_machines: Annotated[bool, switch("Also what other machines ingested from that path.")] = False,
    erase: Annotated[
        bool, switch("Leave no trace in the store, as for a secret. It cannot be undone.")
    ] = False,
    dry_run: Annotated[bool, switch("List what would go, and remove nothing.")] = False,
    store: StoreOption = None,
    json: Json = False,
) -> int:
    """Withdraw inputs and their runs."""
    with ledger_with_workers(store, None, None) as ledger:
        removal = ledger.remove(
            targets,
            collections=collection,
            newest=newest,
            all_machines=all_machines,
            erase=erase,
            dry_run=dry_run,
        )
    if removal.machines:
        warn(f"what {', '.join(removal.machines)} ingested from there stays. --all-machines removes it too.")
    for origin in removal.copies:
        warn(f"{origin} has the same bytes, so they stay in the store. Erase it too.")
    for name in removal.snapshots:
        warn(f"the snapshot {name} still holds it. To be rid of it, delete snapshots/{name} in the store.")
    if any(each.origin.startswith("github:") for each in removal.inputs):
        warn("the next kledger run fetches upstream's files again.")
    if removal.runs_kept:
        warn(f"another input or version holds {removal.runs_kept:,} of these runs too, so those stay.")
    if json:
        listed = [
            {"input_id": each.id, "input_digest": each.digest}
            | {name: getattr(each, name) for name in ("origin", "collection", "runs", "picks")}
            for each in removal.inputs
        ]
        erased = {"snapshots": removal.snapshots, "copies": removal.copies} if erase else {}
        print_json({"removed": listed, "runs_kept": removal.runs_kept, "dry_run": removal.dry_run} | erased)
        return 0
    if not removal.inputs:
        say("Finished the same command, which had been interrupted.")
    for each in removal.inputs:
        held = f"{counted(each.runs, 'run')} in collection {each.collection}"
        verb = f"Would {'erase' if erase else 'remove'}" if dry_run else "Erased" if erase else "Removed"
        say(f"{verb} {each.origin} ({held}; input {each.id[:12]} of {each.ingested_at:%F %T} UTC)")
    return 0


def validate(*files: Annotated[str, about("A JSON file.", required=True)], json: Json = False) -> int:
    """Check manifests, records and bundles, and print their digests."""
    verdicts = {name: _verdict(Path(name)) for name in files}
    for name, verdict in verdicts.items():
        for error in verdict.errors:
            print_error(f"{name}: {error}")
        if not json:
            for digest, kind, title in dict.fromkeys((m.digest, m.kind, m.name) for m in verdict.manifests):
                say(f"{digest}  {kind}  {title}")
    if json:
        print_json(
            [
                {
                    "file": name,
                    "manifests": [each._asdict() for each in verdict.manifests],
                    "errors": verdict.errors,
                }
                for name, verdict in verdicts.items()
            ]
        )
    return int(any(verdict.errors for verdict in verdicts.values()))


def _verdict(path: Path) -> "DocumentCheck":
    from pipeline.readers.parsing.encoding import decode, decompress
    from pipeline.records.documents import DocumentCheck, check
    from pipeline.records.normal_form import parse_strict
    from pipeline.sources.folder import read_file

    try:
        data = decompress(read_file(path))
        return check(parse_strict(decode(data)), len(data))
    except (InputError, ValueError) as error:
        return DocumentCheck(errors=[str(error)])
