"""The names of dtypes, synthetic tensors, and samples of large ones."""

from collections.abc import Sequence

import torch

DTYPES = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "int8": torch.int8,
    "uint8": torch.uint8,
    "int16": torch.int16,
    "int32": torch.int32,
    "int64": torch.int64,
}
_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_INTEGER_BOUND = 100
_SAMPLE = 2**20


def dtype_name(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype, str(dtype).removeprefix("torch."))


def synthetic(shape: Sequence[int], dtype: str, device: torch.device, fill: str = "normal") -> torch.Tensor:
    """A filled tensor. Random integers lie in 0..99, or in -99..99 for `normal` and a signed dtype."""
    tensor = torch.empty(shape, dtype=DTYPES[dtype], device=device)
    if fill in ("zeros", "ones"):
        return tensor.fill_(int(fill == "ones"))
    if tensor.is_floating_point():
        return tensor.normal_() if fill == "normal" else tensor.uniform_()
    signed = fill == "normal" and tensor.dtype.is_signed
    return tensor.random_(1 - _INTEGER_BOUND if signed else 0, _INTEGER_BOUND)


def spread_sample(tensor: torch.Tensor) -> torch.Tensor:
    """About a million finite values, taken evenly from the whole tensor, in fp64."""
    # An odd stride avoids sampling a single column of a matrix whose width is a power of two.
    sample = tensor.flatten()[:: tensor.numel() // _SAMPLE | 1].double()
    return sample[sample.isfinite()]
