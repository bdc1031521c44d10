"""A gate's rules: its threshold, and what `kledger.toml` says about single benchmarks."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import polars as pl

from pipeline.errors import InputError, UsageError
from pipeline.questions.runs import with_labels
from pipeline.readers.parsing.encoding import decode
from pipeline.render.wording import counted

FILE_NAME = "kledger.toml"
DEFAULT_THRESHOLD = 5.0

Thresholds = str | PathLike[str] | Mapping[str, float | bool] | None
RunNames = tuple[str | None, ...]  # a run's label, problem and implementation
_Percent = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Acceptance(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """Allows one slowdown of up to `slower_by` percent, from the level at the commit `after`."""

    benchmark: str
    slower_by: _Percent
    after: str


class _GateTable(msgspec.Struct, forbid_unknown_fields=True):
    threshold: _Percent | None = None
    accept: list[Acceptance] = []
    renamed: dict[str, str] = {}
    retired: list[str] = []
    main: str | None = None


@dataclass(frozen=True)
class GateRules:
    percent: float | None = None
    is_gate: bool = False
    allow_missing: bool = False
    thresholds: Sequence[tuple[str, float]] = ()  # infinite for a benchmark that never fails the gate
    accept: Sequence[Acceptance] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    retired: Sequence[str] = ()
    has_controls: bool = False  # whether a baseline's rows are exempt
    main: str | None = None  # the main branch

    @classmethod
    def parse(
        cls,
        percent: float | None,
        fail_on_missing: bool,
        allow_missing: bool,
        thresholds: Thresholds,
        checkout: Path | None = None,
    ) -> Self:
        """Builds the rules from a command's flags and kledger.toml. Raises UsageError.

        `checkout` is given only by `kledger gate`, which always has a threshold.
        """
        if percent is not None and not _is_percentage(percent):
            raise UsageError(f"the threshold must be a percentage of 0 or more, such as 5, not {percent!r}.")
        if fail_on_missing and allow_missing:
            raise UsageError(
                "--fail-on-missing and --allow-missing ask for opposite things. Give one of them."
            )
        if percent is None and not fail_on_missing and not checkout:
            if thresholds is not None:
                raise UsageError(
                    "thresholds are for a gate. Give --fail-on-regression PCT for the other benchmarks."
                )
            return cls()
        if isinstance(thresholds, Mapping):
            return cls(percent, True, allow_missing, list(_parsed(thresholds, "thresholds")))
        files = _files_above(checkout or Path.cwd()) if thresholds is None else [Path(thresholds)]
        tables = [_tables(file, required=thresholds is not None) for file in files]
        gates = [gate for _, gate in tables]
        if checkout and percent is None:
            percent = next(
                (g.threshold for g in reversed(gates) if g.threshold is not None), DEFAULT_THRESHOLD
            )
        return cls(
            percent,
            True,
            allow_missing,
            [each for own, _ in tables for each in own],
            [each for gate in gates for each in gate.accept],
            _chains_followed({old: new for gate in gates for old, new in gate.renamed.items()}),
            [name for gate in gates for name in gate.retired],
            has_controls=bool(checkout),
            main=next((gate.main for gate in reversed(gates) if gate.main), None),
        )

    @property
    def bound(self) -> str:
        """The threshold in words, such as `5%`."""
        return "the threshold" if self.thresholds else f"{self.percent or 0:g}%"

    def regressions(self, count: int) -> str:
        return counted(count, "regression") + (f" over {self.bound}" if self.percent is not None else "")

    def limits(self, runs: pl.DataFrame, *, of_missing: bool = False) -> pl.Series:
        """Each run's threshold: the last matching line of `[thresholds]`, else the gate's, else 0.

        With `of_missing`, a retired benchmark's is infinite.
        """
        own = [*self.thresholds, *((name, inf) for name in self.retired if of_missing)]
        usual = float(self.percent or 0)
        if not own:
            return pl.repeat(usual, len(runs), dtype=pl.Float64, eager=True).alias("limit")
        found = (
            next((each for name, each in reversed(own) if name_matches(name, names)), usual)
            for names in names_in(runs)
        )
        return pl.Series("limit", found, pl.Float64, strict=False)

    def unused(self, *runs: pl.DataFrame) -> list[str]:
        """The names in `[thresholds]` that match none of these runs."""
        every = [names for each in runs for names in names_in(each)] if self.thresholds else []
        return [name for name, _ in self.thresholds if not any(name_matches(name, names) for names in every)]


def names_in(runs: pl.DataFrame) -> list[RunNames]:
    return with_labels(runs).select("label", "problem", "implementation").rows()


def name_matches(benchmark: str, names: RunNames) -> bool:
    return any(_pattern(benchmark).fullmatch(name) for name in names if name)


@lru_cache(maxsize=1024)
def _pattern(benchmark: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, benchmark.split("*"))), re.DOTALL)


def _chains_followed(renamed: Mapping[str, str]) -> dict[str, str]:
    """Maps each old name to its final one: a to b and b to c give a to c."""

    def last(name: str) -> str:
        for _ in renamed:
            name = renamed.get(name, name)
        return name

    return {old: last(old) for old in renamed}


def _files_above(here: Path) -> list[Path]:
    """The kledger.toml files in and above this folder. The nearest comes last, and so wins."""
    here = here.absolute()
    return [file for folder in (*reversed(here.parents), here) if (file := folder / FILE_NAME).is_file()]


def _tables(file: Path, *, required: bool) -> tuple[list[tuple[str, float]], _GateTable]:
    try:
        data = file.read_bytes()
        keys: dict[str, Any] = tomllib.loads(decode(data)) if data.strip() else {}
        gate = msgspec.convert(keys.get("gate", {}), _GateTable)
    except msgspec.ValidationError as error:
        raise UsageError(f"{file}: [gate] cannot be used: {error}.") from None
    except (OSError, tomllib.TOMLDecodeError, InputError) as error:
        raise UsageError(f"{file} cannot be used: {getattr(error, 'strerror', None) or error}.") from None
    table = keys.get("thresholds", None if required and "gate" not in keys else {})
    if not isinstance(table, dict):
        raise UsageError(f'{file} has no table [thresholds]. Add one, with lines such as "softmax" = 10.')
    return list(_parsed(table, str(file))), gate


def _parsed(table: Mapping[str, object], where: str) -> Iterable[tuple[str, float]]:
    for name, value in table.items():
        if value is False:
            yield name, inf
        elif isinstance(value, int | float) and _is_percentage(value):
            yield name, float(value)
        else:
            raise UsageError(
                f'{where}: the threshold of "{name}" is {value!r}. Expected a percentage of 0 or more, or '
                "false to leave it out of the gate. Put a name with a dot in quotes."
            )


def _is_percentage(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < inf
