"""The CSV of Triton's `perf_report`: one or more x columns, then one column for each provider.

New versions end each provider's header with the plot's y label, which is usually the unit.
"""

import re
from collections.abc import Iterator
from functools import cache
from math import isfinite
from typing import NamedTuple

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.delimited import column_key, data_rows, find_header, stripped
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.numbers import is_missing, looks_numeric
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.readers.plain_table.load.grid import Grid, KeyedRow
from pipeline.readers.plain_table.load.text_rows import read_grid
from pipeline.readers.plain_table.look_up.shipped import shipped_for
from pipeline.readers.plain_table.mapping import BASELINES
from pipeline.records.context import precision_name
from pipeline.records.observation import Environment, Implementation, Item, Metric, Observation, Protocol
from pipeline.records.resource import token
from pipeline.records.timing import BadEntry, summarised
from pipeline.records.units import Rate, Unit

FORMAT = "triton-csv"
VERSION = 3

_LABELLED = re.compile(r"(?P<name>.*\S) \((?P<label>[^()]*(?:\([^()]*\))?)\)")
_DTYPE = re.compile(r"(?:torch\.)?(?:fp|bf|tf|b?float|int)\d+\w*", re.IGNORECASE)
# A column with such a name is a provider, even if all its figures happen to be whole numbers.
_LIBRARY = re.compile(r"triton|torch|blas|cuda|cudnn|flash", re.IGNORECASE)
_WHOLE = re.compile(r"[+-]?\d+(?:[.,]0+)?")
_FIXED_POINT = re.compile(r"-?\d+[.,](\d+)")
_STATISTICS = r"time|latency|duration|runtime|elapsed|mean|avg|average|median|min|max|std|stddev|stdev|p\d\d"
# A file with one of these words in a column's name is a plain table, and not Triton's.
_PLAIN = re.compile(rf"(?:^|_)(?:{_STATISTICS}|throughput|bandwidth|speedup|loss|accuracy|ns|us|ms)(?:_|$)")
_IDENTIFYING = ("kernel", "name", "gpu", "implementation", "provider", "problem")


class _Provider(NamedTuple):
    column: int
    name: str
    precision: str | None


def recognise(file: InputFile) -> bool:
    """By a unit that ends every provider's header, or by the fixed decimals that Triton gives every cell."""
    head = file.head[:4096]
    if "{" in head or (header := find_header(head, _is_header)) is None:
        return False
    names, label = _split_label(header.names)
    if shipped_for(file):  # such as headers with suffixes: `Triton-GB/s`, `Triton-GB/s-min`
        return False
    if any(_PLAIN.search(column_key(name)) or column_key(name) in _IDENTIFYING for name in names):
        return False
    try:
        whole_lines = head if head == file.head else head.rpartition("\n")[0]
        rows = [stripped(cells) for _, cells in data_rows([whole_lines], header)]
    except InputError:
        return False
    if not any(looks_numeric(cell) for cells in rows for cell in cells[1:]):
        return False
    if label and _unit_in(label) and sum(name.endswith(f"({label})") for name in header.names) > 1:
        return True
    if not _WHOLE.fullmatch(rows[0][0]) and label is None:
        return False
    first = [_FIXED_POINT.fullmatch(cell) for cell in rows[0] if looks_numeric(cell)]
    decimals = {len(match[1]) if match else 0 for match in first}
    return len(first) > 1 and len(decimals) == 1 and decimals != {0}


def read(file: InputFile) -> Iterator[Item]:
    if shipped := shipped_for(file):
        raise InputError(f"its columns are those of {shipped.name}. Leave out --format.", "malformed")
    table = read_grid(file, _is_header, "x columns and providers")
    names, label = _split_label(table.names)
    unit, keys = _unit(file, label), list(map(table.key, table.names))
    sizes, providers = _columns(file, table, names, label)
    numbers = table.numbers([table.names[provider.column] for provider in providers], file.context.decimal)
    # The script chooses both its timer and its statistic, and the file names neither.
    statistic = "median" if file.context.statistic == "median" else "mean"
    flags = () if file.context.statistic == statistic else ("statistic_assumed",)
    protocol, environment = Protocol("Triton perf_report", statistic=statistic), Environment()
    implementation = cache(_with_its_role)

    def observe(position: str, entry: tuple[KeyedRow, _Provider]) -> Observation:
        row, provider = entry[0].intact(), entry[1]
        value = numbers.parse(row[keys[provider.column]])
        if value is None or not isfinite(value) or value in (0, -1):
            raise BadEntry("the cell holds no measurement", "no_measurement")
        if value < 0:
            raise BadEntry(f"the figure {value} is negative", "impossible_value")
        cells = [(names[column], row[keys[column]]) for column in sizes]
        if blank := [name for name, cell in cells if not _is_stated(cell)]:
            raise BadEntry(f"it has no {blank[0]}")
        values = [(name, numbers.parse(cell) if looks_numeric(cell) else cell) for name, cell in cells]
        workload = workload_of(file.context.problem or file.stem, values, provider.precision)
        key = key_of(workload, provider.name)
        seen = Observation(position, key, workload, implementation(provider.name), protocol, environment)
        seen.figures, seen.flags = {f"value_{unit}": value}, flags
        if isinstance(unit, Unit):
            seen.timing = (
                summarised(unit, median=value) if statistic == "median" else summarised(unit, mean=value)
            )
        else:
            seen.metrics = [Metric(unit.metric, statistic, unit.value, value)]
        return seen

    entries = ((f"{at}, {one.name}", (cells, one)) for at, cells in table.keyed_rows() for one in providers)
    return each(entries, observe)


def _is_header(names: list[str]) -> bool:
    return sum(map(bool, names)) > 1 and not any(map(looks_numeric, names))


def _split_label(written: list[str]) -> tuple[list[str], str | None]:
    """The headers without the y label, and that label if the last provider has one."""
    last = next(name for name in reversed(written) if name not in ("", "Diff") or name == written[0])
    labelled = _LABELLED.fullmatch(last)
    if labelled is None or _DTYPE.fullmatch(label := labelled["label"]):
        return written, None
    names = [name.removesuffix(f" ({label})") for name in written]
    # One provider's remark in brackets, as in `Torch (jit)`, is no label.
    alone = sum(name != full for name, full in zip(names, written, strict=True)) == 1
    return (written, None) if alone and not _unit_in(label) else (names, label)


def _unit_in(label: str) -> Unit | Rate | None:
    """The unit in a label such as `ms`, `Time (us)` or `Bandwidth [GB/s]`. `tokens / s` has none."""
    *before, last = re.findall(r"[^\s()\[\],]+", label) or [""]
    return Rate.parse(last) or (None if {"/", "per"} & set(before) else Unit.parse(last))


def _unit(file: InputFile, label: str | None) -> Unit | Rate:
    given = file.context.unit and _unit_in(file.context.unit)
    if stated := label and _unit_in(label):
        if given and given != stated:
            file.warn(f"unit={given} is not applied, as the header states {stated}.")
        return stated
    if not given:
        found = f'its headers say only "{label}"' if label else "its headers name no unit"
        raise InputError(
            f"{found}, and Triton reports throughput as often as time. "
            "Pass --set unit=ms (or ns, us, s, TFLOPS, GB/s).",
            "unit_missing",
        )
    if label:
        file.warn(f'unit={given} is applied to columns that are labelled "{label}".')
    return given


def _is_size(cell: str) -> bool:
    """A whole number, or a word such as a dtype."""
    if looks_numeric(cell):
        return _WHOLE.fullmatch(cell) is not None
    return _is_stated(cell)


def _is_stated(cell: str) -> bool:
    return not is_missing(cell) and cell.lower() not in ("nan", "inf") and not cell.startswith("#")


def _columns(
    file: InputFile, table: Grid, names: list[str], label: str | None
) -> tuple[list[int], list[_Provider]]:
    """The x columns and the providers. `Diff` is skipped, as it is derived from two providers."""
    columns = [index for index, name in enumerate(table.names) if table.key(name) and names[index] != "Diff"]
    if label is not None:
        sizes = [index for index in columns if names[index] == table.names[index]]
    else:
        sizes = columns[:1]
        for index in columns[1:-1]:
            cells = [
                cell
                for row, cell in enumerate(table.column(table.names[index]).to_pylist())
                if row not in table.faults
            ]
            if _LIBRARY.search(names[index]) or not all(map(_is_size, cells)):
                break
            sizes.append(index)
        if len(sizes) > 1:
            file.warn(f"{', '.join(names[index] for index in sizes)} are taken for x columns, not providers.")
    dtypes = {
        index: re.search(rf"[\[(]({_DTYPE.pattern})[\])]", names[index], re.IGNORECASE) for index in columns
    }
    providers = [
        _Provider(index, names[index], precision_name(dtype[1]) if dtype else None)
        for index, dtype in dtypes.items()
        if index not in sizes
    ]
    if not sizes or not providers:
        raise InputError("expected an x column, then a column for each provider.", "malformed")
    return sizes, providers


def _with_its_role(provider: str) -> Implementation:
    return Implementation(provider, "baseline" if token(provider) in BASELINES else "candidate")
