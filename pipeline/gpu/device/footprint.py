"""Measures one call of a model: its peak GPU memory, and the kernels that it launches."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.profiler import profile

_NO_KERNEL = re.compile(r"Mem(cpy|set)\b")
# The kernel of `torch.cuda._sleep`. Finding it proves that the profiler sees the GPU.
_MARKER = "spin_kernel"
# These are PyTorch's even when no operator launches them, as in a CUDA graph or under torch.compile.
_PYTORCHS = re.compile(r"(void )?at::native::|triton_(poi|red|per|tem|for)_")


def peak_memory(model: Any, inputs: list[Any]) -> int:
    """The bytes of the dense weights and inputs, plus the peak that one call allocates through PyTorch."""
    held = [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, inputs)]
    dense = [each for each in held if each.is_cuda and each.layout == torch.strided]
    storages = {each.untyped_storage().data_ptr(): each.untyped_storage() for each in dense}
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    model(*inputs)
    return sum(storage.nbytes() for storage in storages.values()) + torch.cuda.max_memory_allocated() - before


def kernels(call: Callable[[], Any]) -> list[tuple[str, bool]] | None:
    """Each kernel's name, and whether it is custom, which means that no PyTorch operator launched it.

    Returns None if the profiler cannot see this GPU. Profiling slows later launches, so do the timing first.
    """
    # `torch.profiler` wraps this profiler, and takes seconds longer because it imports the compiler.
    with warnings.catch_warnings(action="ignore"), profile(use_device="cuda", use_kineto=True) as profiler:
        torch.cuda._sleep(1)
        call()
        torch.cuda.synchronize()
    events = profiler.function_events
    on_gpu = [each for each in events if each.device_type.name == "CUDA" and not each.is_user_annotation]
    names = dict.fromkeys(each.name for each in on_gpu if not _NO_KERNEL.match(each.name))
    if not any(_MARKER in name for name in names):
        return None
    of_operators = {kernel.name for each in events if _in_operator(each) for kernel in each.kernels}
    return [
        (name, name not in of_operators and not _PYTORCHS.match(name))
        for name in names
        if _MARKER not in name
    ]


def _in_operator(event: Any) -> bool:
    return event is not None and (event.name.startswith("aten::") or _in_operator(event.cpu_parent))
