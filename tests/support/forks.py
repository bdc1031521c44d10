"""Real processes that start at once, as they are forked from a server that has already done the imports.

Use `Ledger.process` where the interpreter's start or exit is the point: a fork has neither.
"""

import os
import runpy
import sys
import tempfile
from multiprocessing import forkserver
from multiprocessing.context import ForkServerProcess
from pathlib import Path
from subprocess import CompletedProcess

import polars as pl


def start_server():
    """A process has one fork server, so the product's own workers then come from this one too."""
    forkserver.set_forkserver_preload(["tests.support.preloaded"])
    forkserver.ensure_running()


def forked(module, *arguments, cwd=None, env=None):
    """As `python -m MODULE ARGUMENTS…`, with its output captured."""
    argv = [module, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "out"), Path(folder, "err")]
        start_server()
        process = ForkServerProcess(
            target=_run, args=(argv, cwd or Path.cwd(), dict(env or os.environ), outputs)
        )
        process.start()
        process.join(300)
        if process.is_alive():
            process.kill()
            raise TimeoutError(f"{argv} did not end")
        return CompletedProcess(argv, process.exitcode, *(path.read_text() for path in outputs))


def _run(argv, cwd, env, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    pl.Config.reload_env_vars()
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = argv
    runpy.run_module(argv[0], run_name="__main__")
