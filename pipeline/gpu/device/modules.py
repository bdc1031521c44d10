"""Loads a module in KernelBench's layout, and makes its model and its inputs."""

import random
import sys
from types import ModuleType
from typing import Any

import torch

from pipeline.gpu.device.tensors import DTYPES, dtype_name
from pipeline.gpu.failures import RunFailed, failing_as
from pipeline.gpu.jobs import Job, Json, KernelFile

SEED = 42


def load(source: KernelFile, *required: str) -> ModuleType:
    # Triton and torch.compile look a function's module up by name, and read its file.
    module = ModuleType(f"measured_{source.digest[-16:]}")
    module.__file__ = str(source.path)
    sys.modules[module.__name__] = module
    with failing_as("compile_error"):
        exec(compile(source.text.encode(), source.path, "exec"), vars(module))
    for name in required:
        if not hasattr(module, name):
            raise RunFailed("compile_error", f"{source.path.name} does not define {name}.")
    return module


class Problem:
    def __init__(self, job: Job, device: torch.device) -> None:
        self._module = load(job.sources["problem"], "Model", "get_inputs", "get_init_inputs")
        self._device = device
        self._dtype = DTYPES[job.subject["precision"]]

    def build(self, model_class: Any = None, seed: int = SEED) -> Any:
        """Build the reference model, or `model_class`. The same seed gives the same layers the same weights.

        As in KernelBench, a model is built on the CPU and stays in training mode.
        """
        _seed(seed)
        arguments = [self._place(value) for value in self._module.get_init_inputs()]
        model = (model_class or self._module.Model)(*arguments)
        return model.to(device=self._device, dtype=self._dtype)

    def inputs(self, seed: int) -> list[Any]:
        _seed(seed)
        try:
            # Drawing gigabytes on the CPU takes far longer than timing them.
            with self._device:
                values = self._module.get_inputs()
        except (TypeError, RuntimeError):
            values = self._module.get_inputs()
        return [self._place(value) for value in values]

    def _place(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return value.to(self._device, self._dtype if value.is_floating_point() else value.dtype)


def _seed(seed: int) -> None:
    """Seed every library that a problem may use, so that the judge and the candidate draw the same values."""
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def describe(inputs: list[Any]) -> list[Json]:
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    return [{"shape": list(tensor.shape), "dtype": dtype_name(tensor.dtype)} for tensor in tensors]
