"""Imported once by the fork server, so that no process forked from it pays for these imports."""

import gc
import pkgutil
from contextlib import suppress
from importlib import import_module

import pipeline

# These run a command or read settings as they are imported, or need a GPU.
_LEFT_OUT = ("pipeline.__main__", "pipeline.definitions", "pipeline.orchestration", "pipeline.gpu")

gc.disable()
own = (module.name for module in pkgutil.walk_packages(pipeline.__path__, "pipeline."))
for name in ["torch", "dagster", *(name for name in own if not name.startswith(_LEFT_OUT))]:
    with suppress(ModuleNotFoundError, pipeline.LedgerError):  # an extra that is not installed
        import_module(name)
gc.freeze()
gc.enable()
