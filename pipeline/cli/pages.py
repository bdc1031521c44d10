"""`kledger report` and `kledger serve`."""

import socket
import sys
from contextlib import suppress
from typing import Annotated

from pipeline.cli.arguments import Json, SnapshotOption, StoreOption, Texts, about, ledger_to_read, repeated
from pipeline.cli.output import checked_destination, print_json, save, say
from pipeline.cli.questions import parse_question
from pipeline.errors import UsageError


def report(
    *,
    output: Annotated[str, about("The page.", "FILE", alias="-o")] = "report.html",
    store: StoreOption = None,
    snapshot: SnapshotOption = None,
    json: Json = False,
) -> None:
    """Write one HTML page about the store, which works offline."""
    ledger = ledger_to_read(store, snapshot)
    destination = checked_destination(output, ledger.location)
    save(page := ledger.report().encode(), destination)
    if json:
        print_json({"report": str(destination.absolute()), "bytes": len(page)})
    else:
        say(f"Wrote {destination} ({len(page) / 1e6:.1f} MB). Open it in a browser.")


def serve(
    *,
    host: Annotated[str, about("The address to listen at. The pages have no login.", "HOST")] = "127.0.0.1",
    port: Annotated[int, about("The port to listen at. 0 takes a free one.", "N")] = 8000,
    allow_host: Annotated[Texts, repeated("Also answer to this host name.", "NAME")] = (),
    store: Annotated[
        str | None,
        about("The store, or a dataset's folder. By default $KLEDGER_STORE, else data/store.", "DIR|s3://…"),
    ] = None,
    snapshot: SnapshotOption = None,
) -> None:
    """Show every question as a live page in the browser. It only reads."""
    import uvicorn

    from pipeline.ledger import Ledger
    from pipeline.pages.server import Pages

    pages = Pages(ledger := Ledger(store).at(snapshot), parse_question, [host, *allow_host])
    with listening_socket(host, port) as listening:
        address = f"[{host}]" if ":" in host else host
        say(f"Serving {ledger.location} at http://{address}:{listening.getsockname()[1]}. Ctrl-C stops it.")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(pages.app, log_level="warning", server_header=False)).run(
                [listening]
            )


def listening_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen at {host}:{port} ({error}). Pass another --port.") from None
