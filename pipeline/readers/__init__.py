"""One module per input format. Any module here that defines `FORMAT` is a reader, without registration.

    FORMAT: str                  its name for `--format`, and the `source` of its runs
    VERSION: int                 raise it whenever the same input would give different runs
    recognise(file) -> bool      by content. It is called on every file, so check `file.head` first
    read(file) -> Iterator[Item] observations, picks and rejects; InputError refuses the whole file.
                                 A large format yields frames of `Entries` instead of objects

Optionally:

    gather(file, around) -> InputFile   adds settings and attachments from neighbouring files, once
    prepare(file, around) -> InputFile  stores in `context.facts` how to read the file, once
    collections(file) -> list[str]      if a file spans several; `read` is then called for each
    version_for(name) -> int            a version per file name, so that only some files are read again
    FALLBACK = True                     the reader gets only the files that no other reader recognises

`read` is pure: it sees only the file's bytes, name, context and attachments, all of which the store keeps.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Protocol, cast

from pipeline.errors import InputError, UsageError
from pipeline.readers.file import InputFile
from pipeline.records.entries import Entries
from pipeline.records.observation import Item


class Reader(Protocol):
    FORMAT: str
    VERSION: int

    def recognise(self, file: InputFile) -> bool: ...

    def read(self, file: InputFile) -> Iterator[Item | Entries]: ...


@cache
def readers() -> dict[str, Reader]:
    """Every reader by format, in the order in which files are offered to them."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    modules.sort(key=lambda module: getattr(module, "FALLBACK", False))
    return {module.FORMAT: cast(Reader, module) for module in modules if hasattr(module, "FORMAT")}


def reader_for(name: str) -> Reader:
    if name not in readers():
        raise UsageError(f'"{name}" is not a format. The formats are {", ".join(readers())}.')
    return readers()[name]


def recognise(file: InputFile) -> Reader | None:
    return next((reader for reader in readers().values() if reader.recognise(file)), None)


@contextmanager
def blaming_the_file(format_name: str) -> Iterator[None]:
    """Turn a reader's error on an unexpected layout into an InputError, so only that file is refused."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"it is not laid out as a {format_name} file ({cause}).", "malformed") from None


def version_for(format: str, name: str) -> int:
    """The version of the reader of `format` that applies to the file `name`."""
    reader = reader_for(format)
    return int(reader.version_for(name)) if hasattr(reader, "version_for") else reader.VERSION
