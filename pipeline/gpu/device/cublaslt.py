"""The few calls of cuBLASLt that rank and run a GEMM's algorithms, through ctypes."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any

import torch

from pipeline.gpu.jobs import Json

# From cublasLt.h, cublas_api.h and library_types.h.
_DATA_TYPES = {"fp32": 0, "fp16": 2}
_COMPUTE_32F = 68
_OP_T = 1
_DESC_TRANSA = 3
_PREF_MAX_WORKSPACE_BYTES = 1
_PREF_REDUCTION_SCHEME_MASK = 3


class Heuristic(ctypes.Structure):
    """cublasLtMatmulHeuristicResult_t."""

    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_size", c_size_t),
        ("state", c_int),
        ("waves_count", c_float),
        ("reserved", c_int * 4),
    )


class CublasError(RuntimeError):
    """A call of cuBLASLt did not succeed."""


@cache
def _library() -> ctypes.CDLL:
    """The library that PyTorch has already loaded, found by its name."""
    major = (torch.version.cuda or "").partition(".")[0]
    try:
        library = ctypes.CDLL(f"libcublasLt.so.{major}")
    except OSError:
        library = ctypes.CDLL(f"cublasLt64_{major}.dll")
    library.cublasLtGetVersion.restype = c_size_t
    library.cublasLtGetStatusName.restype = ctypes.c_char_p
    return library


def version() -> str | None:
    try:
        number = _library().cublasLtGetVersion()
    except OSError:
        return None
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise CublasError(f"cublasLt{name}: {_library().cublasLtGetStatusName(status).decode()}")


class LtMatmul(ExitStack):
    """`y = x wᵀ`, plus `y` if it adds, described to cuBLASLt as kime describes it.

    All three are row-major: x is rows by inner, and w is columns by inner. cuBLASLt is column-major, so it is
    asked for `yᵀ = w xᵀ`. The sum is always in fp32.
    """

    def __init__(self, gemm: Json) -> None:
        super().__init__()
        self._gemm = gemm
        self._handle = self._create("")
        self._description = self._create("MatmulDesc", _COMPUTE_32F, _DATA_TYPES["fp32"])
        _set("MatmulDesc", self._description, _DESC_TRANSA, c_int(_OP_T))
        self._w = self._layout(gemm["input"], gemm["inner"], gemm["columns"])
        self._x = self._layout(gemm["input"], gemm["inner"], gemm["rows"])
        self._y = self._layout(gemm["output"], gemm["columns"], gemm["rows"])

    def ranked(self, most: int) -> list[Heuristic]:
        preference = self._create("MatmulPreference")
        _set(
            "MatmulPreference", preference, _PREF_MAX_WORKSPACE_BYTES, c_uint64(self._gemm["workspace_bytes"])
        )
        if not self._gemm["split_k"]:
            _set("MatmulPreference", preference, _PREF_REDUCTION_SCHEME_MASK, c_uint32(0))
        found, count = (Heuristic * most)(), c_int()
        problem = (self._handle, self._description, self._w, self._x, self._y, self._y)
        _call("MatmulAlgoGetHeuristic", *problem, preference, most, found, byref(count))
        return [heuristic for heuristic in found[: count.value] if heuristic.state == 0]

    def launcher(
        self, heuristic: Heuristic, x: torch.Tensor, w: torch.Tensor, y: torch.Tensor, workspace: torch.Tensor
    ) -> Callable[[], None]:
        alpha, beta = c_float(1), c_float(self._gemm["update"] == "add")
        output = (c_void_p(y.data_ptr()), self._y)
        arguments = (
            *(self._handle, self._description, byref(alpha)),
            *(c_void_p(w.data_ptr()), self._w, c_void_p(x.data_ptr()), self._x, byref(beta)),
            *(*output, *output, byref(heuristic.algo)),
            *(c_void_p(workspace.data_ptr()), c_size_t(workspace.nbytes)),
            c_void_p(torch.cuda.current_stream().cuda_stream),
        )
        return lambda: _call("Matmul", *arguments)

    def _create(self, kind: str, *arguments: Any) -> c_void_p:
        made = c_void_p()
        _call(f"{kind}Create", byref(made), *arguments)
        self.callback(getattr(_library(), f"cublasLt{kind}Destroy"), made)
        return made

    def _layout(self, dtype: str, rows: int, columns: int) -> c_void_p:
        return self._create(
            "MatrixLayout", _DATA_TYPES[dtype], c_uint64(rows), c_uint64(columns), c_int64(rows)
        )


def _set(kind: str, target: c_void_p, attribute: int, value: Any) -> None:
    _call(f"{kind}SetAttribute", target, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
