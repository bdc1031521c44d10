"""Gets bytes: from GitHub, a local git clone or a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pipeline.errors import SourceError
from pipeline.sources.repository import (
    NAME,
    Cache,
    Commit,
    Oversized,
    Repository,
    TransientSourceError,
    name_in_url,
)

__all__ = ["Cache", "Commit", "Oversized", "Repository", "TransientSourceError", "open_repository"]


@contextmanager
def open_repository(spec: str, cache: Cache, *, offline: bool = False) -> Iterator[Repository]:
    """Open the clone in the folder `spec` or, if there is no such folder, OWNER/NAME on GitHub."""
    from pipeline.sources.clone import Clone

    # Unlike Path's, these two do not raise for an unknown user or an impossible name.
    folder = os.path.expanduser(spec)  # noqa: PTH111
    if os.path.isdir(folder):  # noqa: PTH112
        yield Clone(Path(folder), cache, may_fetch=not offline)
        return

    name = spec if re.fullmatch(NAME, spec) else name_in_url(spec)
    if name is None:
        shown = re.sub(r"//[^/]*@", "//", spec)
        raise SourceError(f"{shown!r} is neither a folder nor OWNER/NAME on GitHub. Check --repo.")

    # httpx is slow to import, and a clone does not need it.
    from pipeline.sources.client import Client
    from pipeline.sources.github import GitHub

    with closing(Client()) as client:
        yield GitHub(name, client, cache, offline=offline)
