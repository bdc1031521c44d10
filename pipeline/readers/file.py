"""A file as a reader sees it, and what a reader may ask about its surroundings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol, Self

from msgspec.structs import replace

from pipeline.readers.parsing import encoding, json_text
from pipeline.records.context import Context

_HEAD_LENGTH = 64 * 1024
_PIECE_LENGTH = 2**20
# The fact that lists the digests which `gather` did not find in the store. Such a file is gathered again on
# each ingest.
AWAITED = "awaited"
# The setting that holds a user's mapping as JSON, and the fact that holds the mapping that was used.
MAPPING = "mapping"


@dataclass
class InputFile:
    """One input file. `data` is already decompressed. `text` and `json` raise InputError on bad content."""

    name: str  # without its folder; for a file from a public source, its path there
    data: bytes = field(repr=False)
    context: Context = field(default_factory=Context)
    attachments: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    named: bool = True  # whether the user named the file itself, rather than its folder
    # The names and mappings of earlier tables of its collection that had answers, oldest first.
    precedents: Sequence[tuple[str, Mapping[str, Any]]] = field(default=(), repr=False)
    read_as: str | None = None  # one line on how the reader interpreted it, if it had to choose
    warnings: dict[str, None] = field(default_factory=dict)

    @property
    def stem(self) -> str:
        """The name without `.json`, `.csv.gz` and the like."""
        return PurePosixPath(encoding.uncompressed_name(self.name)).stem

    @cached_property
    def _codec(self) -> str | None:
        if (codec := encoding.detect(self.data)) == encoding.WINDOWS:
            self.warn(
                "it is not UTF-8, so it is read as Windows-1252. If names look wrong, save it as UTF-8."
            )
        return codec

    @cached_property
    def head(self) -> str:
        """The start of the text, for recognition. Empty if the file is binary."""
        return encoding.opened(self.data, self._codec).read(_HEAD_LENGTH) if self._codec else ""

    @cached_property
    def text(self) -> str:
        return self.data.decode(encoding.required_codec(self.data, self._codec), "replace")

    def mentions(self, word: str) -> bool:
        """Whether `word` occurs in the text. It does not decode a large file all at once."""
        if not self.head or word in self.head:
            return bool(self.head)
        is_ascii_based = self.data.startswith(self.head[:16].encode())
        return word.encode() in self.data if is_ascii_based else any(word in each for each in self.pieces())

    def pieces(self) -> Iterator[str]:
        """The text, some whole lines at a time, for a file that may be large."""
        text = encoding.opened(self.data, encoding.required_codec(self.data, self._codec))
        return iter(lambda: text.read(_PIECE_LENGTH) + text.readline(), "")

    @cached_property
    def json(self) -> Any:
        """The one JSON value that the file holds. See `json_text` for NaN and repeated keys."""
        return json_text.parse(self.text)

    def warn(self, message: str) -> None:
        """Give the user a warning, once. For a problem that loses an entry, raise `BadEntry` instead."""
        self.warnings[message] = None

    def having(
        self,
        attachments: Mapping[str, bytes] | None = None,
        facts: Mapping[str, Any] | None = None,
        **settings: str | None,
    ) -> Self:
        """Add attachments, facts and default settings in place, for `gather`. The user's settings win."""
        unset: dict[str, Any] = {
            key: value for key, value in settings.items() if not getattr(self.context, key)
        }
        self.context = replace(self.context, facts={**self.context.facts, **(facts or {})}, **unset)
        self.attachments = {**self.attachments, **(attachments or {})}
        return self


class ProblemModules(NamedTuple):
    """One level's modules by file name. `assumed` means upstream's newest, rather than the user's own."""

    modules: Mapping[str, bytes]
    assumed: bool


class Surroundings(Protocol):
    """What `gather` can look at. Paths are relative to the file's folder, and may go up with `..`."""

    @property
    def folders(self) -> tuple[str, ...]:
        """The names of the folders above the file, nearest first."""

    def names(self, folder: str = ".") -> list[str]:
        """The files in a folder, sorted. Empty if there is no such folder."""

    def read(self, path: str) -> bytes | None:
        """A neighbour's bytes, or None if it is missing, unreadable or too large."""

    def problems(self, level: str) -> ProblemModules:
        """From `--problems`, else the checkout around the file, else upstream in the store, else none."""

    def stored(self, digest: str) -> bytes | None:
        """The JSON of a resource that is in the store."""

    def stored_project(self, implementation_digest: str) -> bytes | None:
        """The JSON of the project that a stored implementation belongs to, which its manifest omits."""
