"""Nsight Systems' `nsys stats --report cuda_gpu_trace --format csv`: a row for each launch or copy."""

import re
from collections.abc import Iterator

from pipeline.errors import InputError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.delimited import column_key, find_header
from pipeline.readers.parsing.encoding import is_document
from pipeline.readers.parsing.entries import each
from pipeline.readers.plain_table.load.grid import KeyedRow
from pipeline.readers.plain_table.load.text_rows import read_grid
from pipeline.readers.profiles.launches import Kernel, Launch, runs_of, shape
from pipeline.records.observation import Item
from pipeline.records.timing import BadEntry, checked_ns
from pipeline.records.units import Unit

FORMAT = "nsys-trace"
VERSION = 1

_NOTES = "Kernels are timed as they run within the program, where they may overlap."
_SHAPE = re.compile(r"(grd|blk)_?[xyz]")
_MARK = re.compile(r"grd.?x", re.IGNORECASE)
_DEVICE = re.compile(r"(.*?) ?(?:\((\d+)\))?")


def recognise(file: InputFile) -> bool:
    is_likely = _MARK.search(file.head) is not None and not is_document(file.name)
    return is_likely and find_header(file.head, _is_header) is not None


def read(file: InputFile) -> Iterator[Item]:
    table = read_grid(file, _is_header, "the columns Duration, GrdX and Name")
    keys = list(map(table.key, table.names))
    duration = next(key for key in keys if key.startswith("duration"))
    unit = Unit.parse(duration.partition("_")[2]) or file.context.require_unit("its Duration has no unit.")
    shapes = sorted(filter(_SHAPE.fullmatch, keys))
    numbers = table.numbers(table.named([duration, *shapes]), file.context.decimal)
    launches: list[Launch] = []
    file.read_as = "an Nsight Systems trace, without its copies and memsets"

    def take(position: str, cells: KeyedRow) -> list[Item]:
        row = cells.intact()
        if (name := plain_name(row["name"])).lower().startswith(("[cuda ", "[graph")):
            return []
        sizes = [int(numbers.parse(row[key]) or 0) for key in shapes]
        if not name or not all(sizes):
            raise BadEntry("it lacks its kernel's name, grid or block")
        device = _DEVICE.fullmatch(plain_name(row.get("device", "")))
        assert device
        kernel = Kernel(name, shape(sizes[3:]), shape(sizes[:3]), gpu=device[1] or None, device=device[2])
        launches.append(Launch(position, kernel, checked_ns(unit, numbers.parse(row[duration]))))
        return []

    rejects = list(each(table.keyed_rows(), take))
    if not launches and not rejects:
        raise InputError("this Nsight Systems trace holds no kernel.", "no_measurement")
    yield from runs_of(launches, file, "Nsight Systems", _NOTES)
    yield from rejects


def _is_header(names: list[str]) -> bool:
    keys = set(map(column_key, names))
    has_shape = len(list(filter(_SHAPE.fullmatch, keys))) == 6
    return has_shape and "name" in keys and any(key.startswith("duration") for key in keys)
