"""Kernel Ledger: GPU kernel timings as one dataset. The names in `__all__` are its Python API."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Each calls the `Ledger` method of the same name. It also takes `store=`, and `snapshot=` if it only reads.
_FUNCTIONS = (
    "ingest",
    "gate",
    "table",
    "query",
    "best",
    "compare",
    "regressions",
    "history",
    "score",
    "leaderboard",
)
_CLASSES = {
    "Ledger": "ledger",
    "LedgerError": "errors",
    "Recorder": "recording.client",
    "Summary": "summary",
    "Answer": "render.answer",
    "Best": "questions.best.best",
    "Compared": "questions.compare",
    "Gated": "questions.gate",
    "History": "questions.history",
    "Leaderboard": "questions.scoring.leaderboard",
    "Regressions": "questions.regressions",
    "Score": "questions.scoring.score",
}
__all__ = [*_FUNCTIONS, "recorder", *_CLASSES]


def __getattr__(name: str) -> Any:
    # Imported on first use: `pipeline.gpu` runs on hosts that have no Arrow or Polars.
    if name in _CLASSES:
        return getattr(import_module(f"pipeline.{_CLASSES[name]}"), name)
    if name == "recorder":
        return import_module("pipeline.recording.client").recorder
    if name in _FUNCTIONS:
        return import_module("pipeline.ledger").as_function(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
