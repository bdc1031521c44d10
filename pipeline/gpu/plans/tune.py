"""Time each of cuBLASLt's ranked algorithms for some GEMMs, and print the picks as a kime table."""

import argparse
import codecs
import re
from pathlib import Path

from pipeline.errors import InputError, UsageError
from pipeline.gpu.jobs import Job, Json
from pipeline.gpu.plans.values import GEMM_TYPES, gemm_shape, gemm_types

# kime's own workspace and number of ranks. A rank means the same algorithm only under the same limits.
WORKSPACE_BYTES = 32 * 2**20
RANKS = 8
_DTYPES = {"f16": "fp16", "f32": "fp32"}
_SIZE = r"([1-9]\d*)"
_TABLE_LINE = re.compile(rf"[^|]+\|\s*{_SIZE}\s+{_SIZE}\s+{_SIZE}\s*\|\s*{GEMM_TYPES}\s*\|\s*\d+")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--shape",
        nargs="+",
        action="extend",
        type=gemm_shape,
        metavar="ROWSxINNERxCOLUMNS",
        help="GEMMs to tune",
    )
    add(
        "--types",
        nargs="+",
        action="extend",
        type=gemm_types,
        metavar="INPUT,OUTPUT,set|add",
        help="for each --shape (default f16,f16,set)",
    )
    add("--table", type=Path, metavar="FILE", help="tune every GEMM of a kime table, whatever GPU it names")
    add("--no-split-k", action="store_true", help="rank only algorithms that do not split the inner sum")


def plan(arguments: argparse.Namespace, environment: Json) -> list[Job]:
    types = arguments.types or [("f16", "f16", "set")]
    gemms = [(shape, each) for shape in arguments.shape or [] for each in types]
    if arguments.table:
        gemms += _table(arguments.table)
    if not gemms:
        raise UsageError("Name the GEMMs to tune, with --shape or --table.")
    if environment["device"] != "cuda":
        raise UsageError("cuBLASLt cannot run on the CPU. Leave out --device cpu.")
    return [_job(shape, each, not arguments.no_split_k) for shape, each in dict.fromkeys(gemms)]


def _job(shape: tuple[int, ...], types: tuple[str, ...], split_k: bool) -> Job:
    (rows, inner, columns), (source, target, update) = shape, types
    gemm: Json = {"rows": rows, "inner": inner, "columns": columns}
    gemm |= {"input": _DTYPES[source], "output": _DTYPES[target], "update": update}
    gemm |= {"split_k": split_k, "workspace_bytes": WORKSPACE_BYTES}
    name = f"{rows}x{inner}x{columns}/{'-'.join(types)}{'' if split_k else '-no-split-k'}"
    return Job(name, "tune", {"gemm": gemm, "operations": 2 * rows * inner * columns})


def _table(path: Path) -> list[tuple[tuple[int, ...], tuple[str, ...]]]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    gemms = []
    for number, line in enumerate(data.decode("utf-16" if is_wide else "utf-8", "replace").splitlines(), 1):
        entry = line.partition("#")[0].strip()
        if match := _TABLE_LINE.fullmatch(entry):
            gemms.append((tuple(map(int, match.groups()[:3])), match.groups()[3:]))
        elif entry.count("|") > 1:
            raise InputError(
                f"{path}: line {number} is not 'gpu | rows inner columns | input output set|add | rank'. "
                "Fix it, or comment it out with #."
            )
    if not gemms:
        raise InputError(f"{path}: holds no line of a kime table. Check the path.")
    return gemms
