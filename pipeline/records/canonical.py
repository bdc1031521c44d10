"""RFC 8785 canonical JSON, and the digests made from it."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

import orjson
import rfc8785

API_VERSION = "kernelindex.dev/v1alpha1"

# With these, orjson alone gives the canonical form of a plain value: one whose keys are ASCII, and whose
# floats all came from `_plain_number`.
_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER
_SAFE_INTEGER = float(2**53 - 1)
# From here up to 2^53, orjson spells a fraction as RFC 8785 does.
_SMALLEST_PLAIN = 1e-5


def canonical(value: Any) -> bytes:
    """The RFC 8785 form of `value`. Raises ValueError for what has none, such as NaN."""
    try:
        return orjson.dumps(_prepare(value), option=_OPTIONS)
    except orjson.JSONEncodeError as error:
        raise ValueError(f"it has no canonical JSON form: {error}") from None


def _plain_number(number: float) -> float | None:
    """The same number in a form that orjson spells canonically, or None if there is no such form."""
    if _SMALLEST_PLAIN <= abs(number) <= _SAFE_INTEGER:
        return number if number % 1 else int(number)
    return 0 if number == 0 else None


def _prepare(value: Any) -> Any:
    """Hands to rfc8785 the few parts that orjson would spell or sort otherwise."""
    if isinstance(value, dict):
        if all(isinstance(key, str) and key.isascii() for key in value):
            return {key: _prepare(item) for key, item in value.items()}
        return orjson.Fragment(rfc8785.dumps(value))
    if isinstance(value, list | tuple):
        return [_prepare(item) for item in value]
    if isinstance(value, float):
        plain = _plain_number(value)
        return orjson.Fragment(rfc8785.dumps(value)) if plain is None else plain
    return value


def digest_bytes(data: bytes) -> str:
    """`sha256:` and the hash of `data`."""
    return "sha256:" + sha256(data).hexdigest()


def digest_of(manifest: Mapping[str, Any]) -> str:
    """A manifest's digest, which does not cover its metadata."""
    return digest_bytes(canonical({key: manifest[key] for key in ("apiVersion", "kind", "spec")}))
