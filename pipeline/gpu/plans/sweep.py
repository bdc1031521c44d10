"""Measure throughput for each dtype while more and more of the GPU's memory is held."""

import argparse
import math

from pipeline.gpu.jobs import Job, Json
from pipeline.gpu.plans.values import positive_integer, positive_number

_GIB = 2**30
_DTYPES = ("int8", "int16", "int32", "fp16", "bf16", "fp32", "fp64")
_WITHOUT_MATMUL = ("int16", "int32")
# Memory left free for the CUDA context, the operands and the buffer that flushes the cache.
_HEADROOM_GIB = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dtype", nargs="+", action="extend", choices=_DTYPES, help="default: all")
    add(
        "--held-gib",
        nargs="+",
        action="extend",
        type=positive_number,
        metavar="GIB",
        help="memory to hold beside the operands (default: 1, 2, 4 and so on until it is nearly full)",
    )
    add("--size", type=positive_integer, default=4096, metavar="N", help="the matrices' side (default 4096)")


def plan(arguments: argparse.Namespace, environment: Json) -> list[Job]:
    levels = arguments.held_gib or _levels(environment.get("memory_bytes", 0))
    return [
        _cell(dtype, gib, arguments.size)
        for dtype in dict.fromkeys(arguments.dtype or _DTYPES)
        for gib in dict.fromkeys(levels)
    ]


def _levels(memory_bytes: int) -> list[int]:
    most = max(memory_bytes // _GIB - _HEADROOM_GIB, 1)
    return [*(2**power for power in range(math.ceil(math.log2(most)))), most]


def _cell(dtype: str, gib: float, size: int) -> Job:
    elementwise = dtype in _WITHOUT_MATMUL
    operation = "multiply_add" if elementwise else "matmul"
    cell = {"operation": operation, "dtype": dtype, "size": size, "held_bytes": round(gib * _GIB)}
    subject = {"cell": cell, "operations": 2 * size ** (2 if elementwise else 3)}
    return Job(f"{operation}/{size}/{dtype}/{gib:g}GiB", "sweep", subject)
