"""The flags that a candidate can get although it passed."""

from pipeline.gpu.jobs import Json

INPUT_DEPENDENT = "input_dependent"
REDUCED_PRECISION = "reduced_precision"
NO_CUSTOM_KERNEL = "no_custom_kernel"

# The `comparator` of a run that was also compared on inputs of other signs and scales.
VARIED_COMPARATOR = "scaled_allclose_varied"


def flags_of(result: Json) -> dict[str, str]:
    """The reason for each of the result's flags, by flag."""
    flags: dict[str, str] = dict(result.get("findings", {}))
    if "kernels" in result and not any(kernel["custom"] for kernel in result["kernels"]):
        flags[NO_CUSTOM_KERNEL] = (
            "It launches only PyTorch's kernels." if result["kernels"] else "It launches none."
        )
    return flags


def was_varied(result: Json) -> bool:
    return "signed" in result.get("check", {}).get("variants", [])
