"""A file as every source yields it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pipeline.records.canonical import digest_bytes


@dataclass
class SourceFile:
    """A file's bytes, and what its source knows of it."""

    origin: str  # its path, or its repository, commit and path
    name: str
    collection: str = ""  # unless the settings or the reader name one. Empty for its folder's
    data: bytes | None = field(default=None, repr=False)  # None if it could not be had
    format: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    attachments: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    @cached_property
    def digest(self) -> str | None:
        return None if self.data is None else digest_bytes(self.data)


@dataclass(frozen=True)
class InMemory:
    """Bytes from Python or stdin, which are ingested as a local file would be."""

    origin: str  # in the place of a path, such as `stdin:nightly`
    folder: Path  # the kledger.toml files and the KernelBench checkout in and above it apply
    name: str
    data: bytes = field(repr=False)
    written_at: datetime
    settings: Mapping[str, str] = field(default_factory=dict)  # in addition to the command's
    facts: Mapping[str, Any] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """A path in a folder that does not exist, so that no real file is taken for its config file."""
        return self.folder / "<in memory>" / self.name
