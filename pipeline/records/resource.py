"""A manifest together with its digest and its stored text."""

import re
from collections.abc import Mapping
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple, Self

from orjson import JSONEncodeError, dumps

from pipeline.records.canonical import API_VERSION, canonical
from pipeline.records.privacy import name_without_private

NAME_LENGTH = 100
TITLE_LENGTH = 200
_SUFFIX = 12

# Stored text always opens so, which lets a bundle find a manifest's name without parsing it.
TEXT_OPENING = b'{"metadata":{"name":"'
_NAME_START = len(TEXT_OPENING)
# Every operation that is built here has this output. Any other is named by whoever published it.
_BUILT_HERE = b'"outputs":[{"name":"out","tensor":{"dtype":"float","shape":["out"]}}]'


class ResourceText(NamedTuple):
    """A manifest as it is stored."""

    kind: str
    text: bytes


class Resource:
    """A manifest that is made from Python values. `metadata` must have `name` as its first key."""

    __slots__ = ("digest", "kind", "manifest", "text")

    def __init__(self, kind: str, metadata: dict[str, Any], spec: dict[str, Any]) -> None:
        manifest: dict[str, Any] = {"apiVersion": API_VERSION, "kind": kind, "spec": spec}
        hashed = canonical(manifest)
        try:
            self.text = b"".join((b'{"metadata":', dumps(metadata), b",", hashed[1:]))
        except JSONEncodeError as error:
            raise ValueError(f"it has no canonical JSON form: {error}") from None
        manifest["metadata"] = metadata
        self.kind = kind
        self.manifest = manifest
        self.digest = "sha256:" + sha256(hashed).hexdigest()

    @property
    def metadata_text(self) -> bytes:
        return dumps(self.manifest["metadata"])

    @classmethod
    def of(cls, manifest: Mapping[str, Any]) -> Self:
        """Wraps a valid manifest that was written elsewhere."""
        metadata = manifest["metadata"]
        return cls(manifest["kind"], {"name": metadata["name"], **metadata}, manifest["spec"])


def name_in(text: bytes) -> bytes:
    """The name in a manifest's stored text."""
    return text[_NAME_START : text.index(b'"', _NAME_START)]


def renamed(text: bytes, name: bytes) -> bytes:
    return TEXT_OPENING + name + text[text.index(b'"', _NAME_START) :]


def digest_suffixed(name: bytes, digest: str) -> bytes:
    return name[: NAME_LENGTH - _SUFFIX - 1] + b"-" + digest[-_SUFFIX:].encode()


def slug(text: str) -> str:
    """`text` as part of a manifest's name."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-") or "unnamed"


def token(text: str) -> str:
    """`text` as an identifier of the record format: an axis, a metric, a unit or a timer."""
    words = slug(name_without_private(text)).replace("-", "_")
    return words if words[0].isalpha() else f"n_{words}"


def cut(text: str, length: int) -> str:
    """The start of `text` that a field of this length takes.

    KernelIndex counts UTF-16 units, so the schemas allow half the length to text that needs pairs of them.
    """
    if len(text) + len(text) <= length and (text.isascii() or text.isprintable()):
        return text
    units = text[:length].encode("utf-16-le", "replace")
    text = units.decode("utf-16-le")
    return text if len(units) == 2 * len(text) else text[: length // 2]


def storable(text: str, length: int = 1000) -> str:
    """The text, cut to `length`, with any lone surrogate escaped so that Parquet and JSON can hold it."""
    return text[:length].encode("utf-8", "backslashreplace").decode()


def named(name: str, title: str) -> dict[str, Any]:
    """Metadata with a name and a title, each cut to its limit."""
    return {"name": name[:NAME_LENGTH], "title": cut(title, TITLE_LENGTH)}


def present(**fields: Any) -> dict[str, Any]:
    """The fields that have a value: the format leaves an absent field out."""
    return {key: value for key, value in fields.items() if value is not None}


def with_unique_name(digest: str, text: bytes) -> bytes:
    """An OperationSpec's stored text, with the end of its digest appended to its name.

    KernelIndex refuses an operation whose name another digest already has.
    """
    name = name_in(text)
    if _BUILT_HERE not in text or digest[7:23] in _in_kernelindex() or name.endswith(digest[-12:].encode()):
        return text
    return renamed(text, digest_suffixed(name, digest))


@cache
def _in_kernelindex() -> frozenset[str]:
    """The digest prefixes of KernelBench's problems at 423217d9, which KernelIndex has under plain names."""
    return frozenset(files("pipeline.records").joinpath("kernelindex_operations.txt").read_text().split())
