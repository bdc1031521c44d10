"""`kledger bench`."""

import sys
from contextlib import redirect_stdout

from pipeline.cli.output import print_error, print_json, say


def bench(*words: str) -> int:
    """Measure on this machine's GPU, and store the runs."""
    from pipeline.cli.summary import print_summary
    from pipeline.gpu import capture, summary
    from pipeline.gpu import commands as measuring

    arguments = measuring.parser_that_stores("kledger bench").parse_args(words)
    path = measuring.measure(arguments)
    document = capture.load(path)
    if arguments.benchmark == "audit":
        if arguments.json:
            print_json(summary.to_json(path, document))
        else:
            for line in summary.lines(document):
                say(line)
        return int(arguments.strict and summary.has_faults(document))

    from pipeline.ledger import Ledger

    ingested = Ledger(arguments.store, quiet=True).ingest(path, bundles=not arguments.no_bundles)
    if arguments.json:
        for message in ingested.errors:
            print_error(message)
        print_json(summary.to_json(path, document) | {"ingested": ingested.to_json()})
    else:
        for line in summary.lines(document):
            say(line)
        # The summary goes to stderr, so that `kledger bench tune > tuned.txt` gives only the table.
        with redirect_stdout(sys.stderr):
            print_summary(ingested, as_json=False)
    failed = ingested.rejected or summary.has_faults(document)
    return int(bool(ingested.errors or (arguments.strict and failed)))
