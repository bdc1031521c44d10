"""Selects a worker's device, describes its environment, and runs jobs on it."""

import gc
import platform
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from pipeline.gpu.device import cublaslt
from pipeline.gpu.device.monitor import Monitor
from pipeline.gpu.device.timing import Timer
from pipeline.gpu.failures import RunFailed
from pipeline.gpu.jobs import Job, Json, NoDeviceError, Settings


class JobRunner:
    def __init__(self, settings: Settings, pause_builds: Callable[[bool], None]) -> None:
        device = choose_device(settings.device)
        on_gpu = device.type == "cuda"
        torch.backends.cuda.matmul.allow_tf32 = settings.tf32
        self._tf32 = _tf32()
        self.identity = f"GPU-{torch.cuda.get_device_properties(device).uuid}" if on_gpu else None
        monitor = Monitor(self.identity)
        self._timer = Timer(device, settings, monitor, pause_builds)
        hardware = _gpu(device) | self._tf32 | monitor.limits() if on_gpu else _cpu()
        self.environment: Json = {
            "device": device.type,
            **hardware,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            "os": platform.system(),
        }

    def run(self, measure: Callable[[Job, Timer], list[Json]], job: Job) -> list[Json]:
        with torch.no_grad():
            outcomes = measure(job, self._timer)
        if _tf32() != self._tf32:
            raise RunFailed(
                "policy_violation",
                "The module changed PyTorch's TF32 setting. Remove that, and pass --tf32 to allow TF32.",
            )
        gc.collect()
        if self.is_usable():
            torch.cuda.empty_cache()
        return outcomes

    def is_usable(self) -> bool:
        return self._timer.is_usable()


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0:
        raise NoDeviceError(
            f"No GPU: PyTorch {torch.__version__} finds no CUDA device on this machine. "
            "`problems` and `sweep` also take --device cpu."
        )
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        raise NoDeviceError(f"No GPU {name}: this machine has {count}, numbered from cuda:0.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _tf32() -> Json:
    return {
        "tf32_matmul": torch.backends.cuda.matmul.allow_tf32,
        "tf32_cudnn": torch.backends.cudnn.allow_tf32,
    }


def _gpu(device: torch.device) -> Json:
    properties = torch.cuda.get_device_properties(device)
    described = {
        "name": properties.name,
        "compute_capability": f"{properties.major}.{properties.minor}",
        "multiprocessors": properties.multi_processor_count,
        "memory_bytes": properties.total_memory,
        "l2_bytes": properties.L2_cache_size,
        "cuda": torch.version.cuda,
        "cublaslt": cublaslt.version(),
        "triton": _installed("triton"),
        "cupy": _installed("cupy", "cupy-cuda13x", "cupy-cuda12x", "cupy-cuda11x"),
    }
    return {key: value for key, value in described.items() if value is not None}


def _cpu() -> Json:
    name = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {"name": name, "threads": torch.get_num_threads()}


def _installed(*distributions: str) -> str | None:
    for distribution in distributions:
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return None
