"""Tables of 200,000 rows with all sorts of columns, and the same at ten times the size."""

import argparse
import random
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from benchmarks.measuring import against_the_plain_way, check_count, report

ROWS = 200_000
START = datetime(2026, 1, 1)


def sweep(rng, row):
    sizes = {"m": row % 1000 + 1, "n": 64 * (row // 1000 % 200 + 1), "k": 4096 + row // ROWS}
    return {"op": "gemm", "kernel": "cublas", "gpu": "NVIDIA L40S", "dtype": "bf16", **sizes} | {
        "mean_ms": round(rng.uniform(1, 90), 4)
    }


def dated(rng, row):
    when = (START + timedelta(seconds=row)).isoformat()
    return sweep(rng, row) | {"std_ms": round(rng.uniform(0, 0.1), 4), "timestamp": when}


def wide(rng, row):
    """As a tuner's log: verdicts, rates, settings and a commit."""
    entry, failed = dated(rng, row), rng.random() < 0.1
    return entry | {
        "min_ms": round(entry["mean_ms"] * 0.9, 4),
        "max_ms": round(entry["mean_ms"] * 1.2, 4),
        "trials": 100,
        "layout": rng.choice(["NT", "TN"]),
        "tflops": round(rng.uniform(1, 300), 2),
        "status": "failed" if failed else "ok",
        "error": f"out of memory at row {row}" if failed else "",
        "commit": f"{row // 5000:07x}",
    }


def kernels(rng, row):
    """Each row is another implementation."""
    return sweep(rng, row % 1000) | {"kernel": f"tile_{row}"}


def nights(rng, row):
    """A log of 100 benchmarks, in seconds, with no statistic named."""
    day = (START + timedelta(days=row // 100)).date().isoformat()
    time = float(f"{rng.uniform(1e-6, 1e-3):.4g}")
    return {"date": day, "kernel": f"op_{row % 100}", "gpu": "NVIDIA L40S", "time_s": time}


def write(path, make, rows):
    rng = random.Random(1)
    path.parent.mkdir()
    frame = pl.concat(
        pl.DataFrame([make(rng, row) for row in range(start, start + ROWS)]) for start in range(0, rows, ROWS)
    )
    writers = {".csv": frame.write_csv, ".parquet": frame.write_parquet, ".jsonl": frame.write_ndjson}
    writers[path.suffix](path)
    return path


def measure(scratch, times):
    files = [(make, ".csv") for make in (sweep, dated, wide, kernels, nights)]
    cases = [(*each, ROWS) for each in (*files, (dated, ".parquet"), (dated, ".jsonl"))]
    for number, (make, suffix, rows) in enumerate([*cases, *[(dated, ".csv", times * ROWS)] * (times > 1)]):
        path, store = (
            write(scratch / str(number) / f"{make.__name__}{suffix}", make, rows),
            scratch / f"s{number}",
        )
        # The number in `tile_512` may be a size, so ingestion asks.
        answers = ["--column", "kernel=implementation"] * (make is kernels)
        cost, speed = against_the_plain_way(rows, "ingest", path, *answers, "--no-bundles", "--store", store)
        check_count(store, rows)
        what = f"{path.name}, {rows:,} rows, {path.stat().st_size / 1e6:.0f} MB"
        yield what, f"{speed}, {cost.peak_bytes / 1e9:.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=10, help="how many times as large the last table is")
    with tempfile.TemporaryDirectory() as folder:
        report(measure(Path(folder), parser.parse_args().times))
