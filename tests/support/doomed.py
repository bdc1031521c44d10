"""`python -m tests.support.doomed N ARGUMENTS…` is `kledger`, killed just before its Nth change to a file.

With N = 0 it runs to the end, and prints how many changes it made.
"""

import itertools
import os
import signal
import sys

from pipeline.cli.main import main
from tests.support.forks import forked


def doomed(ledger, moment, arguments):
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}  # which is quicker for a few rows
    return forked("tests.support.doomed", moment, *arguments, "--store", ledger.store, env=environment)


def run(moment, arguments):
    changes = itertools.count(1)

    def watch(event, details):
        writes = event == "open" and isinstance(details[2], int) and details[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.link", "os.remove")) and next(changes) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.dont_write_bytecode = True  # which would count as a change
    sys.addaudithook(watch)
    status = main(arguments)
    print(next(changes) - 1)
    return status


if __name__ == "__main__":
    sys.exit(run(int(sys.argv[1]), sys.argv[2:]))
