"""Compression and text encodings, as people's tools save files."""

import gzip
import io
import math
import re
import sys
import zlib
from functools import partial
from pathlib import PurePath

from charset_normalizer import from_bytes

from pipeline.errors import MAX_FILE_BYTES, InputError, too_large

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

WINDOWS = "cp1252"
MAX_EXPANSION = 200

_ALWAYS_UNPACKED = 2**20
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_OFFICE = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# In order of preference. Latin-1 stands for Windows' code page, and also takes its five unused bytes.
_ENCODINGS = ["utf_8", "utf_32", "utf_16", "latin_1", "utf_16_le", "utf_16_be"]
_CODECS = {"utf_8": "utf_8_sig", "latin_1": WINDOWS}
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19]")
_ASCII = re.compile(r"[\t-~]|^$")


def uncompressed_name(name: str) -> str:
    return re.sub(r"\.(gz|zst|zstd)$", "", name, flags=re.IGNORECASE)


def suffix_of(name: str) -> str:
    return PurePath(uncompressed_name(name)).suffix.lower()


def is_document(name: str) -> bool:
    """Whether it is prose, in which a tool's output is only an example unless `--format` says otherwise."""
    return suffix_of(name) in (".md", ".markdown", ".rst", ".html", ".tex")


def decompress(data: bytes, *, in_proportion: bool = False) -> bytes:
    """The content of a gzip or zstd file; any other file as it is.

    `in_proportion` is for a file that is not yet stored: a small one must not cost what a large one does.
    """
    if not data.startswith((_GZIP, _ZSTD)):
        return data
    kind, unpack = ("gzip", gzip.open) if data.startswith(_GZIP) else ("zstd", zstd.open)
    limit = unpacked_limit(len(data)) if in_proportion else MAX_FILE_BYTES
    try:
        content: bytes = unpack(io.BytesIO(data), "rb").read(limit + 1)
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        message = f"the {kind} data is cut off or damaged ({error}). Copy the file again."
        raise InputError(message, "truncated") from None
    if len(content) > MAX_FILE_BYTES:
        raise too_large("unpacked, the file")
    if len(content) > limit:
        raise InputError(
            f"unpacked, the file is over the limit of {MAX_EXPANSION} times its size. Unpack it first.",
            "too_large",
        )
    return content


def unpacked_limit(packed_bytes: int) -> int:
    return min(max(_ALWAYS_UNPACKED, MAX_EXPANSION * packed_bytes), MAX_FILE_BYTES)


def detect(data: bytes) -> str | None:
    """The codec. None if the data is not text in any encoding that is read."""
    # A log's colour codes and progress bars look like a wrong encoding, so no amount of them rules one out.
    # It then need not measure much of the text, which would take ten times as long as decoding all of it.
    matches = from_bytes(
        data, steps=1, chunk_size=64, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    for name in sorted((match.encoding for match in matches), key=_ENCODINGS.index):
        start = opened(data, codec := _CODECS.get(name, name)).read(1024)
        if not _CONTROL.search(start) and _ASCII.search(start):
            return codec
    return None


def opened(data: bytes, codec: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), codec, "replace", newline="")


def decode(data: bytes) -> str:
    return data.decode(required_codec(data, detect(data)), "replace")


def required_codec(data: bytes, codec: str | None) -> str:
    """Raises InputError for a file that is binary or empty."""
    if data.startswith(_OFFICE):
        raise InputError(
            "the file is binary, not text. If it is a spreadsheet, save it as CSV or .xlsx.", "binary"
        )
    if codec is None:
        raise InputError("the file is binary, or its text is cut off inside a character.", "binary")
    if all(map(str.isspace, iter(partial(opened(data, codec).read, 1024), ""))):
        raise InputError("the file is empty. It may still be being written.", "empty")
    return codec
