"""The least time that a run's work can take on its GPU, and the rates that the run reached.

Where the amount of work is uncertain, the bound is lowered or left out.
"""

import re
from functools import cache, lru_cache
from math import prod
from typing import Any

import orjson
import polars as pl

from pipeline.catalogue import gpus
from pipeline.catalogue.work import TYPE_COLUMNS, WORK
from pipeline.records.frames import by_row
from pipeline.records.observation import Flag

# An empty kernel takes about a microsecond. A tenth of that leaves room for launches that overlap.
LEAST_LAUNCH_NS = 100
# How many times as fast as memory the L2 cache may be read.
L2_SPEEDUP = 6

# The column of the FLOPs that bound a run. Unlike `work.flops` it may be too low, so it gives no rate.
LEAST_FLOPS = "least_flops"

_TEN_CALLS = "ten_calls"  # the scope of a time that its collector did not divide by the length of its loop
_UNKNOWN_L2_BYTES = 2**29  # more than any GPU has
_SLACK = 0.99  # vendors round bandwidths, and sources round times
_NARROWEST_CAST_BITS = 16  # KernelBench casts inputs to fp32, fp16 or bf16
_SELECTING_DTYPES = {"int32", "int64", "uint32", "uint64", "bool"}
_HALF_IS_ENOUGH = r"(?i)triangular|(^|[^a-z])symmetric"
_OF_A_GPU = {"gpu_name": pl.String} | dict.fromkeys(("bandwidth", "l2", "peak", "limit"), pl.Float64)
col = pl.col


def with_bounds(runs: pl.DataFrame) -> pl.DataFrame:
    """Adds `gpu_name`, `floor_ns`, `bound_ns`, the rates, and `limit`, the most TFLOPS possible."""
    runs = runs.hstack(by_row(runs.select("gpu", *TYPE_COLUMNS.values()), _of_gpu, **_OF_A_GPU))
    # A problem's module may save work by algebra, so only its inputs bound it.
    is_module = col("level").is_not_null()
    by_inputs = col("tensors").is_not_null() & (is_module | col("read").is_null())
    stated = runs.select(
        pl.when(by_inputs).then("tensors"),
        pl.when(~col("flags").str.contains(Flag.PRECISION_ASSUMED, literal=True)).then("precision"),
        is_module.alias("is_cast"),
    )
    size = by_row(stated, _bytes_of_inputs, inputs=pl.Float64).to_series()
    if size.count():
        size = size / (runs["problem"].str.contains(_HALF_IS_ENOUGH).fill_null(False).cast(pl.Int8) + 1)
    return (
        runs.lazy()
        .with_columns(size, (col("read") + col("written")).alias(f"{WORK}memory_bytes"))
        .with_columns(
            read=pl.when(by_inputs | is_module).then("inputs").otherwise("read"),
            written=pl.when(by_inputs | is_module).then(0).otherwise("written"),
            limit=pl.when(~is_module).then("limit"),
        )
        .with_columns(_figures())
        .drop("inputs", "read", "written", "bandwidth", "l2", "peak")
        .collect()
    )


def _of_gpu(name: str | None, activation: str | None, weight: str | None, kv: str | None) -> tuple[Any, ...]:
    if name is None:
        return (None,) * len(_OF_A_GPU)
    gpu = gpus.resolve(name)
    limit = gpu.limit(activation, kv or weight, is_kv=bool(kv)) if activation else None
    peak = gpu.peak(activation) if activation else None
    return gpu.name, gpu.memory_bandwidth, gpu.l2_bytes or _UNKNOWN_L2_BYTES, peak, limit


@cache
def _figures() -> list[pl.Expr]:
    """The columns `floor_ns` and `bound_ns`, and the rates."""
    flops, moved = col(f"{WORK}flops"), col(f"{WORK}memory_bytes")
    # A rate needs some work, and a time that covers that work once.
    has_rate = ~col("is_empty").fill_null(False) & col("scope").ne_missing(_TEN_CALLS)
    time = pl.when(has_rate).then(col("latency_ns").replace(0, None))
    size, l2 = col("read") + col("written"), col("l2")
    cached = (
        pl.when(col("cache") == "cold")
        .then(pl.min_horizontal("written", l2))
        # Outside KernelBench, a loop over the same tensors finds part of them in L2.
        .when((col("cache") == "warm") | col("level").is_null())
        .then(pl.min_horizontal(size, l2))
        .otherwise(pl.when(size <= l2).then(size).otherwise(0))
    )
    floor = _whole(pl.max_horizontal(size / L2_SPEEDUP, size - cached) / col("bandwidth") * 1e9 * _SLACK)
    computing, reading = flops / col("peak") / 1e3, moved / col("bandwidth") * 1e9
    is_known = reading.is_not_null() & (flops.is_null() | computing.is_not_null())
    rates = {
        "tflops": flops / time / 1e3,
        "gb_per_s": moved / time,
        "share_of_roofline": pl.when(is_known).then(pl.max_horizontal(computing, reading) / time),
    }
    return [
        floor.alias("floor_ns"),
        pl.max_horizontal(floor, _whole(col(LEAST_FLOPS) / col("limit") / 1e3)).alias("bound_ns"),
        *(rate.round_sig_figs(3).alias(name) for name, rate in rates.items()),
    ]


def _whole(ns: pl.Expr) -> pl.Expr:
    return pl.when(ns >= 1).then(ns.cast(pl.Int64, strict=False))


@lru_cache(maxsize=4096)
def _bytes_of_inputs(text: str | None, precision: str | None, is_cast: bool) -> tuple[float | None]:
    """The bytes of input that any correct implementation must read.

    `is_cast` says that KernelBench's harness may have cast the inputs to `precision`, or to an unknown one.
    """
    tensors = orjson.loads(text).values() if text else ()
    dtypes = {tensor["dtype"] for tensor in tensors}
    # Indices, lengths or a mask decide how much of the rest is read, as in a paged cache.
    if not tensors or (len(dtypes) > 1 and dtypes & _SELECTING_DTYPES):
        return (None,)
    widest = (bits_of(precision) if precision else _NARROWEST_CAST_BITS) if is_cast else 2**10
    bits = (prod(map(float, each["shape"])) * min(bits_of(each["dtype"]), widest) for each in tensors)
    return (sum(bits) / 8,)


@lru_cache(maxsize=256)
def bits_of(dtype: str) -> int:
    """A type's width: the first number in its name, or 0 if it has none."""
    width = re.search(r"\d{1,3}", dtype)
    return int(width[0]) if width else 0
