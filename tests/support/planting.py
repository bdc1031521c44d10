"""Plants a home folder and tokens in a file of every local format, and looks for them in what is made."""

import json
import random
import re

import polars as pl

from tests.readers import test_capture as capture
from tests.readers import test_flashinfer_trace as flashinfer
from tests.readers import test_google_benchmark as google
from tests.readers import test_liger_csv as liger
from tests.readers import test_ncu as ncu
from tests.readers import test_nvbench as nvbench
from tests.readers import test_torch_trace as torch_trace
from tests.readers import test_triton_csv as triton
from tests.support import catalog_export
from tests.support.own_results import FILES

HOME, TOKEN, PASSWORD = "/home/zelda", "ghp_" + "zq7" * 12, "xyzzy42"
# Also as a slug, or cut short.
PRIVATE = re.compile(r"zelda|zq7zq7|xyzzy", re.IGNORECASE)

_PLANTS = (f" {HOME}/k.py", f" {TOKEN}", f" HF_TOKEN={PASSWORD}")
_MEMBER = f'"HF_TOKEN": "{PASSWORD}", '
# Not after an imported run's source, which names its collection.
_ENDS_OF_WORDS = re.compile(r"""(?<=[A-Za-z]\w)(?<!arena)(?=["(,|\n]| \()(?!"+:)""")

_TUNED = {
    "device_name": "NVIDIA L4",
    "kernel_name": "blend",
    "problem_size": 64,
    "tune_params_keys": ["tile"],
    "cache": {"wide": {"tile": "wide", "time": 1.5, "times": [1.0, 2.0]}},
}
_ROW = {"op": "add", "kernel": "mine", "gpu": "NVIDIA L4", "mean_us": 3.5, "build": {"flags": "fast"}}
_NSYS = "Duration (ns),GrdX,GrdY,GrdZ,BlkX,BlkY,BlkZ,Device,Name\n1500,8,1,1,64,1,1,NVIDIA L4 (0),blend\n"
_TORCH_TABLE = "".join(
    "  ".join(cell.rjust(60) if cell else "-" * 60 for cell in row) + "\n"
    for row in (
        [""] * 5,
        ["Name", "Self CPU", "Self CUDA", "CUDA time avg", "# of Calls"],
        [""] * 5,
        ["blend(int)", "0.000us", "3.000us", "1.500us", "2"],
        [""] * 5,
    )
)

SAMPLES = {format: (name, text) for name, (format, text) in FILES.items()} | {
    "kernel-tuner": ("cache.json", json.dumps(_TUNED)),
    "nsys-trace": ("trace.csv", _NSYS),
    "table": ("times.jsonl", json.dumps(_ROW) + "\n"),
    "torch-table": ("profile.txt", _TORCH_TABLE),
    "capture": ("capture.json", json.dumps(capture.capture(capture.baseline()))),
    "flashinfer-trace": (
        "t.jsonl",
        flashinfer.lines(flashinfer.trace(), flashinfer.trace(status="RUNTIME_ERROR", log="failed")),
    ),
    "google-benchmark": ("out.json", json.dumps(google.report(google.row(1.5, label="a"), executable="b"))),
    "kernelindex": ("record.json", json.dumps(catalog_export.bundle(catalog_export.record()))),
    "liger-csv": ("data.csv", liger.table({})),
    "ncu": ("profile.csv", ncu.details("12.00")),
    "nvbench": ("out.json", json.dumps(nvbench.report([nvbench.state()]))),
    "torch-trace": ("trace.json", json.dumps(torch_trace.trace(torch_trace.kernel(12.0)))),
    "triton-csv": ("gemm.csv", triton.NEW),
}


def planted(text, count, seed):
    """Copies of a file, each with private text after one word, or with a token in one object."""
    ends = [match.start() for match in _ENDS_OF_WORDS.finditer(text)]
    copies = [text[:at] + plant + text[at:] for at in ends for plant in _PLANTS]
    # A column of a printed table keeps its width.
    copies += [
        text.replace("blend(".rjust(56), f"{plant}(".rjust(56)) for plant in _PLANTS if text == _TORCH_TABLE
    ]
    for match in re.finditer(r'\{\s*(?=("+))', text):
        copies.append(text[: match.end()] + _MEMBER.replace('"', match[1]) + text[match.end() :])
    return random.Random(seed).sample(copies, min(count, len(copies)))


def traces(path):
    """Where private text is, in a file or below a folder: in names, bytes, footers and decoded columns."""
    found = []
    for file in [path] if path.is_file() else sorted(path.rglob("*")):
        data = file.read_bytes() if file.is_file() else b""
        texts = [str(file.relative_to(path)), data.decode(errors="replace")]
        if data.startswith(b"PAR1"):
            texts.append(pl.read_parquet(file, hive_partitioning=False).write_json())
        for text in texts:
            found += [
                f"{file.parent.name}/{file.name}: {text[max(each.start() - 70, 0) : each.end()]!a}"
                for each in PRIVATE.finditer(text)
            ]
    return found
