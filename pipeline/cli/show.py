"""`kledger show`."""

import sys
from typing import Annotated

from pipeline.cli.arguments import Json, SnapshotOption, StoreOption, about, ledger_to_read, switch
from pipeline.cli.output import print_json, say


def show(
    name: Annotated[str, about("A digest or an external id, or the start of one.")],
    /,
    *,
    source: Annotated[bool, switch("Print the code that the run timed.")] = False,
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> None:
    """Print a run's record, or any other manifest."""
    from pipeline.questions.show import show, source_of

    opened = ledger_to_read(store, snapshot).open_whole()[0]
    shown = show(opened, name)
    if not source:
        print_json(shown)
        return
    file = source_of(opened, shown)
    text = file.data.decode(errors="backslashreplace")
    if json:
        print_json({"file": file.name, "digest": file.digest, "source": text})
    elif sys.stdout.isatty():  # with its control characters written out
        for line in text.expandtabs().splitlines():
            say(line)
    else:
        sys.stdout.buffer.write(file.data)
