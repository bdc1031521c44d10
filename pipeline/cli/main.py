"""Parses the command line, runs the command, and turns a user's mistake into one line and an exit status."""

import gc
import io
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from cyclopts import App, Group

from pipeline import __version__
from pipeline.asking import QUESTIONS
from pipeline.cli import arguments
from pipeline.cli.output import print_error
from pipeline.cli.questions import as_command_function
from pipeline.errors import LedgerError, UsageError

# In the order of `--help`. A command is a question, or else MODULE.FUNCTION of this package.
_COMMANDS = {
    "Take results in": ("run.run", "run.ui", "ingest.ingest", "inspect.inspect", "bench.bench"),
    "Look at the data": (
        *("pages.serve", "pages.report", "coverage", "best", "query.query", "runs", "explain", "show.show"),
    ),
    "Judge changes": ("gate", "compare", "regressions", "history"),
    "Score models": ("score", "leaderboard"),
    "Share": ("export.export", "snapshots.snapshot", "snapshots.changes", "sources"),
    "Keep the store sound": (
        "quality",
        "maintenance.verify",
        "maintenance.rebuild",
        "maintenance.remove",
        "maintenance.validate",
    ),
    "More": ("sweeps", "tuning.tuning", "main.completion"),
}


def build_app(only: str | None = None) -> App:
    """Builds the parser. If `only` names a command, it has just that one, which is quicker to build."""
    app = arguments.new_app(
        help="GPU kernel timings as one dataset, with units, provenance and digests.",
        help_epilogue="Exit status: 0 done, 1 a file, source or check failed, 2 wrong usage.",
        version=f"kledger {__version__}",
        group_commands=Group("Options", sort_key=len(_COMMANDS)),
    )
    groups = {title: Group(title, sort_key=place) for place, title in enumerate(_COMMANDS)}
    every = [(name.rpartition(".")[2], name, title) for title, names in _COMMANDS.items() for name in names]
    for place, (name, where, title) in enumerate([each for each in every if each[0] == only] or every):
        command = (
            as_command_function(name)
            if where in QUESTIONS
            else getattr(import_module(f"pipeline.cli.{where.partition('.')[0]}"), name)
        )
        if isinstance(command, App):
            command.group, command.sort_key = groups[title], place
            app.command(command)
        else:
            app.command(command, name=name, group=groups[title], sort_key=place, version_flags=())
    return app


def completion(shell: arguments.Shell, /) -> None:
    """Print a script that completes commands and flags.

    For bash, add to ~/.bashrc: source <(kledger completion bash)
    """
    print(build_app().generate_completion(shell=shell))


def parse(words: Sequence[str]) -> Callable[[], Any]:
    """The command, ready to run. Raises UsageError."""
    if not words:
        raise UsageError("name a command. kledger --help lists them.")
    if words[0] == "bench":
        return partial(import_module("pipeline.cli.bench").bench, *words[1:])
    return arguments.parsed(build_app(words[0]), words)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments.gaps.clear()
    try:
        status = parse(sys.argv[1:] if argv is None else argv)()
        sys.stdout.flush()
    except LedgerError as error:
        print_error(str(error))
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print_error(
            "interrupted. What was stored is safe, and the next command finishes any write in progress."
        )
        return 130
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python would fail again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        return 1
    return int(status or bool(arguments.gaps))


def console() -> int:
    """The entry point of `kledger`: `main`, with garbage collection tuned for a short process."""
    # Importing Dagster and Arrow makes many objects and no garbage, so frequent collections only cost time.
    gc.set_threshold(200_000)
    # Python imports from the script's folder first, where another package may have put a `jsonpath.py`.
    with suppress(ValueError):
        sys.path.remove(str(Path(sys.argv[0]).resolve().parent))
    status = main()
    gc.freeze()
    return status
