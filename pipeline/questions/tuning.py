"""Answers from the `tuning_picks` table: the rank for one GEMM, and a table that kime can read."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from pipeline.catalogue import gpus
from pipeline.errors import LedgerError, UsageError
from pipeline.store.columns import TUNING_PICKS
from pipeline.store.store import Store

Row = dict[str, Any]

_VERSIONS = {"driver": "driver", "cuda": "CUDA", "cublaslt": "cuBLASLt"}


class GemmKey(NamedTuple):
    """Its fields are columns of `tuning_picks`."""

    rows: int
    inner: int
    columns: int
    input_type: str
    output_type: str
    accumulate: bool

    @classmethod
    def of(cls, pick: Row) -> "GemmKey":
        return cls(*itemgetter(*cls._fields)(pick))

    def __str__(self) -> str:
        update = "add" if self.accumulate else "set"
        return f"{self.rows} {self.inner} {self.columns} | {self.input_type} {self.output_type} {update}"


class Choice(NamedTuple):
    """The pick that applies to one GEMM on one GPU, and the older picks that disagree with it."""

    pick: Row
    overruled: list[Row]


def stored_picks(store: Store, collections: Sequence[str] = ()) -> list[Row]:
    """The picks of these collections or of all, oldest first. Raises LedgerError if a named one has none."""
    picks = store.scan(TUNING_PICKS.name).sort("ingested_at", "collection").collect().to_dicts()
    held = sorted({pick["collection"] for pick in picks})
    for name in collections:
        if name not in held:
            remedy = f"These have some: {', '.join(held)}." if held else "Ingest a kime table first."
            raise LedgerError(f'collection "{name}" has no tuning picks. {remedy}')
    return [pick for pick in picks if not collections or pick["collection"] in collections]


def for_gpu(picks: Sequence[Row], gpu: str) -> list[Row]:
    """The picks of each GPU that this name matches, as `--gpu` does in every question."""
    named = gpus.matching(gpu, {pick["gpu"] for pick in picks})
    return [pick for pick in picks if pick["gpu"] in named]


def for_one_gpu(picks: Sequence[Row], gpu: str) -> list[Row]:
    """As `for_gpu`, but the GPU of exactly this name wins. Raises UsageError if several others match."""
    by_name: dict[str, list[Row]] = {}
    for pick in for_gpu(picks, gpu):
        by_name.setdefault(gpus.resolve(pick["gpu"]).name, []).append(pick)
    if (own := gpus.resolve(gpu).name) not in by_name and len(by_name) > 1:
        raise UsageError(
            f'"{gpu}" matches several GPUs with picks. Name one of: {", ".join(sorted(by_name))}.'
        )
    return by_name.get(own) or next(iter(by_name.values()), [])


def lookup(picks: Iterable[Row], gemm: GemmKey) -> Choice | None:
    """Finds a GEMM among the picks of one GPU. None means that it is not listed, and uses rank 0."""
    listed = [pick for pick in picks if GemmKey.of(pick) == gemm]
    return _choose(listed) if listed else None


def choices(picks: Iterable[Row]) -> list[Choice]:
    """The choice for each GPU and GEMM, sorted as in a kime table."""
    ordered = sorted(picks, key=_key)
    return [_choose(list(rivals)) for _, rivals in groupby(ordered, _key)]


def kime_table(picks: Iterable[Row]) -> str:
    """Writes picks as a kime table. Comments give their software versions, which our reader reads back."""
    lines = [
        "# The rank among cuBLASLt's algorithms for each GEMM. Any that is not listed uses rank 0.",
        "# gpu | rows inner columns | input output set-or-add | rank",
    ]
    for (_, versions), stretch in groupby(sorted(picks, key=_setting), _setting):
        lines += ["", f"# Tuned with {versions or 'versions unknown'}."]
        lines += [f"{pick['gpu']} | {GemmKey.of(pick)} | {pick['rank']}" for pick in stretch]
    return "\n".join(lines) + "\n"


def versions_of(pick: Row) -> str:
    return ", ".join(f"{title} {pick[column]}" for column, title in _VERSIONS.items() if pick[column])


def _choose(rivals: list[Row]) -> Choice:
    """The newest pick wins, as a later line does in a kime table."""
    newest = rivals[-1]
    return Choice(newest, [pick for pick in rivals if pick["rank"] != newest["rank"]])


def _key(pick: Row) -> tuple[str, GemmKey]:
    return pick["gpu"], GemmKey.of(pick)


def _setting(pick: Row) -> tuple[str, str]:
    return pick["gpu"], versions_of(pick)
