"""AITER's tuned tables under `aiter/configs`: for each shape, the kernel that won and its time in µs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from pipeline.catalogue.types import short_name
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.delimited import data_rows, find_header, no_header, stripped
from pipeline.readers.parsing.entries import each
from pipeline.readers.parsing.numbers import Numbers
from pipeline.readers.parsing.parameters import key_of, workload_of
from pipeline.records.context import precision_name
from pipeline.records.observation import (
    NOT_A_TIMING,
    PROFILER_TIMER,
    Environment,
    Flag,
    Implementation,
    Item,
    Observation,
    Protocol,
)
from pipeline.records.timing import BadEntry, checked_ns, summarised
from pipeline.records.units import Unit

FORMAT = "aiter"
VERSION = 2

# AITER's tuners average the kernel times from PyTorch's profiler, over rotated inputs.
_PROTOCOL = Protocol("AITER", PROFILER_TIMER, family="aiter", repository="https://github.com/ROCm/aiter")
_PROTOCOLS = {"chunk_gdn_h": replace(_PROTOCOL, timer="cuda_events", statistic="median")}
# The columns that identify a workload. Any other is a figure, or part of the winning kernel's configuration.
_SETTINGS = re.compile(
    r"[bmnkvh]|bias|outdtype|scaleab|token|model_dim|inter_dim|expert|topk|act_type|q_dtype_[aw]|q_type|use_g1u1"
    r"|doweight_stage1|shared_expert_id|(hidden|intermediate)_pad|gate_mode|max_m"
    r"|bt|hg|is_varlen|use_h0|store_fs|(snapshot|state)_bf16|t_flat|total_chunks|max_seq_chunks"
)
_KERNEL = ("libtype", "kernelname", "kernelname1", "kernelname2")
_FIGURES = ("us", "us1", "us2", "errratio", "err_ratio", "kernelid", "solidx", "splitk")
# Both are looked up by a part of the file's name. The first match wins.
_OPERATIONS = {"batched_gemm": "batched_gemm", "gemm": "gemm", "moe": "fused_moe", "gdn": "chunk_gdn_h"}
_PRECISIONS = {
    "mxscale": "a8w8_mxscale",
    "a8w8_blockscale": "fp8_block",
    "a4w4": "a4w4",
    "a8w8": "a8w8",
    "bf16": "bf16",
}
# An MoE's `dtype` is that of its output, so its precision comes from its activation and weight types.
_MOE_PRECISIONS = {
    ("bf16", "fp4"): "w4a16_mxfp4",
    ("bf16", "int4"): "int4_wo",
    ("fp8", "fp4"): "w4a8_mxfp4_fp8",
    ("fp8", "int4"): "w4afp8",
}
_BY_SCALING = {("fp4", "per_1x32"): "mxfp4", ("fp8", "per_1x32"): "mxfp8", ("fp8", "per_1x128"): "fp8_block"}


def recognise(_: InputFile) -> bool:
    """Never by content: the path is needed too, and only the source `aiter` supplies it."""
    return False


def read(file: InputFile) -> Iterator[Item]:
    if "\n" not in file.text.strip():  # nothing has been tuned for it yet
        return iter(())
    if (header := find_header(file.head, lambda cells: len(cells) > 1)) is None:
        raise no_header("the names of its columns")
    names = [name.lower() for name in header.names]
    stem, numbers, seen_before = file.stem, Numbers(), dict[str, int]()
    operation = next((name for part, name in _OPERATIONS.items() if part in stem), stem)

    protocol = _PROTOCOLS.get(operation, _PROTOCOL)

    def observe(position: str, cells: list[str]) -> Observation:
        # Rows that were tuned before a column was added end early.
        row = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
        if "us" not in names:
            raise BadEntry("its table names kernels, and has no times", NOT_A_TIMING)
        figures = {name: value for name in _FIGURES if (value := _finite(row.get(name), numbers)) is not None}
        checked_ns(Unit.US, time := numbers.parse(row.get("us", "")))  # reject before counting a repeat
        if figures["us"] == 1 and _finite(row.get("tflops"), numbers) == 0:
            raise BadEntry("its 1 µs, with no throughput, stands in for a time", "no_measurement")
        settings = {name: _setting(cell) for name, cell in row.items() if _SETTINGS.fullmatch(name)}
        precision = _precision(stem, row, settings) if "gemm" in operation else _setting(row.get("dtype", ""))
        if operation == "fused_moe":
            precision = _moe_precision(settings)
        if "bpreshuffle" in stem or row.get("bpreshuffle") == "True":
            settings["weights"] = "preshuffled"
        workload = workload_of(operation, settings.items(), str(precision) or None)
        kernel = " ".join(["AITER", *(row[name] for name in _KERNEL if name in row)])
        gpu = _gpu(row.get("gfx"), row.get("cu_num"))
        key = key_of(
            workload,
            file.name.removesuffix(".csv"),
            row.get("gfx", ""),
            row.get("cu_num", ""),
            workload.precision or "",
        )
        seen_before[key] = repeat = seen_before.get(key, -1) + 1
        return Observation(
            position,
            key,
            workload,
            _implementation(kernel),
            protocol,
            _environment(gpu),
            timing=summarised(Unit.US, mean=time)
            if protocol is _PROTOCOL
            else summarised(Unit.US, median=time),
            figures=figures | ({"repeat": repeat} if repeat else {}),
            flags=(Flag.HARDWARE_AMBIGUOUS.value,) if gpu else (),
        )

    return each(
        ((f"line {line}", stripped(cells)) for line, cells in data_rows([file.text], header)), observe
    )


def _finite(cell: str | None, numbers: Numbers) -> float | None:
    return numbers.parse(cell) if cell and re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", cell) else None


def _setting(cell: str) -> int | str:
    return int(cell) if cell.isdecimal() else precision_name(cell) if cell.startswith("torch.") else cell


def _precision(stem: str, row: dict[str, str], settings: dict[str, int | str]) -> int | str:
    named = next((name for part, name in _PRECISIONS.items() if part in stem), "")
    if named == "a8w8" and "q_dtype_w" in settings:
        stated = str(settings.pop("q_dtype_w"))
        return "fp8" if stated.startswith("float8") else stated
    return _setting(row["dtype"]) if "dtype" in row else named


def _moe_precision(settings: dict[str, int | str]) -> str:
    activation, weight = (short_name(str(settings.get(f"q_dtype_{side}", "unknown"))) for side in "aw")
    if activation != weight:
        return _MOE_PRECISIONS.get((activation, weight), f"{activation}_{weight}")
    scaling = str(settings.get("q_type")).removeprefix("QuantType.")
    return "" if weight == "unknown" else _BY_SCALING.get((weight, scaling), weight)


def _gpu(architecture: str | None, units: str | None) -> str | None:
    """A name from the architecture, which is ambiguous: gfx942 with 304 CUs is an MI300X or an MI325X."""
    known = [part for part in (architecture, units and f"{units} CUs") if part]
    return f"AMD {', '.join(known)}" if known else None


_implementation = lru_cache(maxsize=4096)(Implementation)
_environment = lru_cache(maxsize=256)(Environment)
