"""Types of command-line values that several commands take."""

import argparse
import math
import re

GEMM_TYPES = r"(f16|f32)[\s,]+(f16|f32)[\s,]+(set|add)"


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def positive_number(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return value


def dimensions(text: str) -> list[int]:
    """Sizes written as 64x128 or 64,128."""
    return [positive_integer(size) for size in re.split(r"[xX, ]", text.strip())]


def gemm_shape(text: str) -> tuple[int, ...]:
    sizes = dimensions(text)
    if len(sizes) != 3:
        raise argparse.ArgumentTypeError(f"{text!r} is not three sizes, as 32x1024x1024")
    return tuple(sizes)


def gemm_types(text: str) -> tuple[str, ...]:
    """Parse a GEMM's types in kime's spelling, such as `f16,f32,add`. `fp16` is accepted for `f16`."""
    if match := re.fullmatch(GEMM_TYPES, text.strip().lower().replace("fp", "f")):
        return match.groups()
    raise argparse.ArgumentTypeError(f"{text!r} is not f16 or f32, twice, and set or add, as f16,f32,add")


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tolerance",
        type=positive_number,
        metavar="T",
        help="relative error allowed (default 1e-4, and 1e-2 for 16-bit floats)",
    )
