import gzip
import tarfile

import pytest

from pipeline.errors import SourceError
from pipeline.sources import archive
from pipeline.sources.archive import read_archive
from pipeline.sources.client import GarbledError
from pipeline.sources.repository import MAX_FETCHED_BYTES, MAX_UNPACKED_BYTES

SHA = "a" * 40


def member(name, data=b"", **fields):
    header = tarfile.TarInfo(f"top/{name}")
    for field, value in ({"size": len(data)} | fields).items():
        setattr(header, field, value)
    return header.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def packed(*members):
    return gzip.compress(b"".join(members) + bytes(2 * tarfile.BLOCKSIZE))


def read(data):
    return {path: blob.data for path, blob in read_archive(data, SHA, ["data"]).items()}


def test_only_regular_files_under_the_paths_are_read():
    link = member("data/link", type=tarfile.SYMTYPE, linkname="a")
    others = member("database", b"2"), member("data/../b", b"3"), link
    assert read(packed(member("data/a", b"1"), *others)) == {"data/a": b"1"}


def test_an_archive_cut_anywhere_is_never_taken_for_whole():
    whole = packed(member("data/a", b"1"), member("data/b", b"2"))
    for length in range(len(whole)):
        with pytest.raises(GarbledError):
            read(whole[:length])


@pytest.mark.parametrize("tail_bytes", [0, 100, 2048])
def test_a_broken_tar_in_a_sound_gzip_is_not_taken_for_whole(tail_bytes):
    with pytest.raises(GarbledError):
        read(gzip.compress(member("data/a", b"1") + b"x" * tail_bytes))


def test_a_size_past_the_limit_is_refused_from_its_header_alone():
    with pytest.raises(SourceError, match="1024 MiB unpacked"):
        read(packed(member("elsewhere", size=MAX_UNPACKED_BYTES)))


def test_a_huge_extended_header_is_refused_unread():
    with pytest.raises(SourceError, match="a header"):
        read(packed(member("header", type=tarfile.XHDTYPE, size=2 * MAX_FETCHED_BYTES)))


def test_padding_after_the_last_file_counts_against_the_limit(monkeypatch):
    monkeypatch.setattr(archive, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(SourceError, match="unpacked"):
        read(packed(member("data/a"), bytes(2**22)))


def test_too_many_files_are_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)
    with pytest.raises(SourceError, match="2 files"):
        read(packed(*map(member, "abc")))


def test_the_archive_of_another_commit_is_refused():
    header = tarfile.TarInfo.create_pax_global_header({"comment": "b" * 40})
    with pytest.raises(SourceError, match="another commit"):
        read(packed(header, member("data/a")))
