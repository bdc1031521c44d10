"""The measuring commands as Dagster launches them: `python -m pipeline.gpu.pipes probe|measure ARGUMENTS…`.

`probe` prints why this machine lacks the requested device, and nothing if it has it.
`measure` reports one message through Dagster Pipes, which holds `capture` (a path) or `error`.
"""

import argparse
import sys
from typing import NoReturn

from dagster_pipes import open_dagster_pipes

from pipeline.errors import LedgerError, UsageError
from pipeline.gpu import commands
from pipeline.gpu.jobs import NoDeviceError
from pipeline.gpu.suite import require_torch


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(prog="kledger bench")
    commands.add_commands(parser)
    return parser.parse_args(words)


def probe(words: list[str]) -> None:
    try:
        devices = _parse(words).device.split(",")
        require_torch()
        from pipeline.gpu.device.runner import choose_device

        for device in devices:
            choose_device(device)
    except NoDeviceError as error:
        print(error)
    except UsageError:
        pass  # `measure` reports wrong arguments


def measure(words: list[str]) -> None:
    with open_dagster_pipes() as pipes:
        try:
            report = {"capture": str(commands.measure(_parse(words)).resolve())}
        except LedgerError as error:
            report = {"error": str(error)}
        pipes.report_custom_message(report)


if __name__ == "__main__":
    {"probe": probe, "measure": measure}[sys.argv[1]](sys.argv[2:])
