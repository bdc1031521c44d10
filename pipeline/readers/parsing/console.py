"""Text that was printed to a terminal, with its colour codes and progress lines."""

import re
import unicodedata
from functools import lru_cache

_EXPONENT = re.compile("(?<=[0-9])(?=[⁻⁰¹²³⁴-⁹])")
_ESCAPES = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([A-Z0-9])|[\ufeff\u200b]"
)


def uncoloured(text: str) -> str:
    """Also without the byte order marks that joining files leaves, and with plain spaces."""
    if text.isascii() and "\x1b" not in text:
        return text
    return _ESCAPES.sub("", text).replace("\xa0", " ")


@lru_cache(maxsize=4096)
def plain_name(text: str) -> str:
    """One spelling for names that look alike, so that a stray space or colour code makes no second GPU."""
    text = _EXPONENT.sub("^", uncoloured(text))  # or 2¹⁰ would become 210
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", " ").split())


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that hold something, stripped. What a carriage return overwrote is a line of its own."""
    lines = uncoloured(text).split("\n" if "\n" in text.rstrip() else "\r")
    return [
        (number, stripped)
        for number, line in enumerate(lines, 1)
        for part in line.split("\r")
        if (stripped := part.strip())
    ]
