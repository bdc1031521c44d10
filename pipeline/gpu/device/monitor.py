"""Reads a GPU's driver, limits, clocks and throttling through NVML. It never sets anything."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from pipeline.gpu.jobs import Json

try:
    import pynvml
except ImportError:
    pynvml = None

# NVML's bits for the reasons why clocks are below their maximum. 0x1, an idle GPU, is ignored.
_CLOCK_SETTINGS = {0x2: "application_clocks", 0x100: "display_clock"}
_THROTTLING = {
    0x4: "power_cap",
    0x8: "hardware_slowdown",
    0x10: "sync_boost",
    0x20: "software_thermal",
    0x40: "hardware_thermal",
    0x80: "power_brake",
    0x200: "board_limit",
    0x400: "reliability",
}


class Monitor:
    """Omits any value that NVML cannot give. Without NVML, it reports nothing."""

    def __init__(self, uuid: str | None) -> None:
        self._gpu = None
        if pynvml is not None and uuid is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)

    def limits(self) -> Json:
        return self._ask(
            driver=lambda _: pynvml.nvmlSystemGetDriverVersion(),
            power_limit_w=lambda gpu: pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1000,
            max_sm_clock_mhz=lambda gpu: pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_SM),
            max_memory_clock_mhz=lambda gpu: pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
        )

    def conditions(self) -> Json:
        conditions = self._ask(
            sm_clock_mhz=lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=lambda gpu: pynvml.nvmlDeviceGetClockInfo(gpu, pynvml.NVML_CLOCK_MEM),
            temperature_c=_temperature,
            power_w=lambda gpu: pynvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
            reasons=_reason_bits,
        )
        bits = conditions.pop("reasons", None)
        return conditions if bits is None else conditions | clock_reasons(bits)

    def _ask(self, **queries: Callable[[Any], Any]) -> Json:
        answers: Json = {}
        if self._gpu is not None:
            for name, query in queries.items():
                with _unless_unavailable():
                    answers[name] = query(self._gpu)
        return answers


def clock_reasons(bits: int) -> Json:
    """Split NVML's reason bits into throttling and the user's own clock settings."""
    throttling = [reason for bit, reason in _THROTTLING.items() if bits & bit]
    if unknown := bits & ~sum([0x1, *_CLOCK_SETTINGS, *_THROTTLING]):
        throttling.append(f"{unknown:#x}")
    settings = [setting for bit, setting in _CLOCK_SETTINGS.items() if bits & bit]
    return {"throttling": throttling} | ({"clock_settings": settings} if settings else {})


def _unless_unavailable() -> AbstractContextManager[None]:
    """Ignore a call that the driver or the Python package lacks."""
    return suppress(pynvml.NVMLError, AttributeError)


# Each function below tries the new call first. Older drivers lack it, and CUDA 14 removes the old one.
def _temperature(gpu: Any) -> Any:
    with _unless_unavailable():
        return pynvml.nvmlDeviceGetTemperatureV(gpu, pynvml.NVML_TEMPERATURE_GPU)
    return pynvml.nvmlDeviceGetTemperature(gpu, pynvml.NVML_TEMPERATURE_GPU)


def _reason_bits(gpu: Any) -> Any:
    with _unless_unavailable():
        return pynvml.nvmlDeviceGetCurrentClocksEventReasons(gpu)
    return pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
