"""Reads chosen paths from a commit's tar.gz, in memory and within limits. Nothing is written to disk."""

import gzip
import hashlib
import io
import tarfile
import zlib
from collections.abc import Sequence

from pipeline.errors import SourceError
from pipeline.sources.client import GarbledError
from pipeline.sources.repository import MAX_FETCHED_BYTES, MAX_UNPACKED_BYTES, Blob, is_within

MAX_MEMBERS = 100_000

_CHUNK_BYTES = 2**20


def read_archive(packed: bytes, sha: str, paths: Sequence[str]) -> dict[str, Blob]:
    """The regular files at or under `paths`, without the archive's top folder."""
    try:
        with _Unpacking(packed, sha) as stream:
            with tarfile.open(fileobj=stream, mode="r:", encoding="utf-8", errors="replace") as archive:
                # `git archive` names its commit in this header.
                if archive.pax_headers.get("comment", sha) != sha:
                    raise SourceError(
                        f"The archive sent for commit {sha[:12]} is of another commit. "
                        "Read a local clone with --repo PATH."
                    )
                files = _files(archive, sha, paths)
            # tarfile stops at a broken header as quietly as at the block of zeros that ends an archive.
            if stream.last_read != bytes(tarfile.BLOCKSIZE):
                raise EOFError
            # gzip's checksum comes last, and alone shows that nothing was lost or changed.
            while stream.read(_CHUNK_BYTES):
                pass
    except (EOFError, OSError, tarfile.TarError, zlib.error) as error:
        raise GarbledError(f"the archive of commit {sha[:12]} arrived damaged") from error
    return files


def _files(archive: tarfile.TarFile, sha: str, paths: Sequence[str]) -> dict[str, Blob]:
    files = {}
    for count, member in enumerate(archive, 1):
        if count > MAX_MEMBERS:
            raise _past_limit(sha, f"{MAX_MEMBERS:,} files")
        _check_size(sha, member.offset_data + member.size)
        path = member.name.partition("/")[2]
        if not any(is_within(path, wanted) for wanted in paths) or ".." in path.split("/"):
            continue
        if member.isreg() and not member.issparse() and (file := archive.extractfile(member)):
            data = file.read() if member.size <= MAX_FETCHED_BYTES else None
            digest = hashlib.sha256(data or b"")
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
            files[path] = Blob(digest.hexdigest(), data)
    return files


class _Unpacking(gzip.GzipFile):
    """A gzip stream that enforces the size limits on headers too, which tarfile reads whole at any size."""

    def __init__(self, packed: bytes, sha: str) -> None:
        super().__init__(fileobj=io.BytesIO(packed))
        self._sha = sha
        self.last_read = b""

    def read(self, size: int | None = -1) -> bytes:
        if size and size > max(MAX_FETCHED_BYTES, _CHUNK_BYTES):
            raise _past_limit(self._sha, f"{MAX_FETCHED_BYTES // 2**20} MiB a header")
        _check_size(self._sha, self.tell())
        self.last_read = super().read(size)
        return self.last_read


def _check_size(sha: str, unpacked_bytes: int) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise _past_limit(sha, f"{MAX_UNPACKED_BYTES // 2**20} MiB unpacked")


def _past_limit(sha: str, limit: str) -> SourceError:
    return SourceError(
        f"The archive of commit {sha[:12]} is past the limit of {limit}. Read a local clone with --repo PATH."
    )
