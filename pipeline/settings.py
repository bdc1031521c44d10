"""A local file's settings: from the command, a git checkout, and the `kledger.toml` files above it."""

import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from pipeline.errors import InputError, UsageError
from pipeline.readers import kernelbench_upstream, reader_for, table
from pipeline.readers.file import MAPPING
from pipeline.readers.parsing.encoding import decode, suffix_of
from pipeline.readers.plain_table.mapping import FileMapping
from pipeline.readers.plain_table.mapping_files import for_command, parse_mappings, setting_for
from pipeline.records.context import parse_settings
from pipeline.signatures import Mappings, StrPath
from pipeline.sources.checkout import checkout_settings
from pipeline.sources.folder import DATA_SUFFIXES, read_file

FILE_NAME = "kledger.toml"
_OF_THE_GATE = ("gate", "thresholds")  # tables in that file that configure the gate, and not ingestion


@dataclass
class Options:
    """The options of one ingest command, which apply to all its files."""

    given: Mapping[str, str] = field(default_factory=dict)  # `--set`, `--format` and `--problems`
    git: str | None = None
    replace: bool = False
    restore: bool = True  # ingest an unchanged file again although `remove` withdrew it
    mappings: Sequence[FileMapping] = ()
    # A cache, by the commit setting.
    _from_git: dict[str | None, dict[str, str]] = field(default_factory=dict)
    _tomls: dict[Path, list[tuple[Path, dict[str, str], Sequence[FileMapping]]]] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        settings: Mapping[str, object],
        format: str | None,
        problems: StrPath | None,
        git: StrPath | None,
        replace: bool,
    ) -> Self:
        """Checks the arguments of `Ledger.ingest`. Raises UsageError."""
        given = parse_settings(settings, may_be_empty=True)
        if format == kernelbench_upstream.FORMAT:
            raise UsageError(
                f"{format} is upstream's own format. For local files use {format}-baseline or {format}-eval."
            )
        if format is not None:
            given["format"] = reader_for(format).FORMAT
        if problems is not None:
            if not os.path.isdir(problems):  # noqa: PTH112 (Path.is_dir raises for an impossible name)
                raise UsageError(f"--problems {problems}: there is no such folder.")
            given["problems"] = os.path.realpath(problems)
        options = cls(given, None if git is None else os.fspath(git), replace)
        options.for_file({})  # finds a wrong checkout before anything is written
        return options

    def with_mapping(self, given: Mappings | None, files: Sequence[tuple[Path, bool]]) -> Self:
        """Adds the mappings of `--mapping`. Raises UsageError.

        `files` has each of the command's files, and whether it was named directly and not found in a folder.
        """
        if given is None or given == "":
            return self if given is None else replace(self, given={**self.given, MAPPING: ""})
        if self.given.get("format", table.FORMAT) != table.FORMAT:
            raise UsageError(
                f"a mapping is for tables, so it does not go with --format {self.given['format']}."
            )
        where = f"{given}: " if isinstance(given, str | os.PathLike) else ""
        try:
            keys = (
                tomllib.loads(decode(read_file(Path(given))))
                if isinstance(given, str | os.PathLike)
                else given
            )
            return replace(self, mappings=for_command(parse_mappings(keys), files))
        except (tomllib.TOMLDecodeError, InputError, UsageError) as error:
            raise UsageError(f"{where}{error}") from None

    def mapping_for(self, path: Path, *, is_data: bool) -> dict[str, str]:
        return setting_for(self.mappings, path, is_data=is_data)

    def for_file(self, from_toml: Mapping[str, str]) -> dict[str, str]:
        """The command's settings, plus the full commit hash, time and branch from `--git`.

        A time or branch that the command or `from_toml` sets is kept.
        """
        if self.git is None:
            return dict(self.given)
        commit = self.given.get("commit") or from_toml.get("commit")
        if commit not in self._from_git:
            self._from_git[commit] = parse_settings(checkout_settings(self.git, commit))
        found = {"branch": "", **self._from_git[commit]}
        return {
            **{key: found[key] for key in found if key not in from_toml},
            **self.given,
            "commit": found["commit"],
        }

    def without_git(self, given: Mapping[str, str], from_toml: Mapping[str, str]) -> Mapping[str, str]:
        """Removes what `for_file` added from git, unless the user set a commit."""
        if "commit" in {*self.given, *from_toml}:
            return given
        return {key: value for key, value in given.items() if key in self.given}

    def settings_above(self, file: Path) -> dict[str, str]:
        """The settings of the kledger.toml files in and above the file's folder.

        The nearest file's value wins. Raises InputError.
        """
        settings: dict[str, str] = {}
        for folder, own, mappings in self._tomls_in_and_above(file.parent):
            with _naming(folder / FILE_NAME):
                is_data = suffix_of(file.name) in DATA_SUFFIXES
                settings |= own | setting_for(mappings, file.relative_to(folder), is_data=is_data)
        return settings

    def _tomls_in_and_above(self, folder: Path) -> list[tuple[Path, dict[str, str], Sequence[FileMapping]]]:
        if folder not in self._tomls:
            found = [] if folder.parent == folder else [*self._tomls_in_and_above(folder.parent)]
            with _naming(path := folder / FILE_NAME):
                if path.is_file() and (data := path.read_bytes()).strip():
                    keys = {k: v for k, v in tomllib.loads(decode(data)).items() if k not in _OF_THE_GATE}
                    mappings = parse_mappings(keys.pop(MAPPING, []))
                    found.append((folder, parse_settings(keys), mappings))
            self._tomls[folder] = found
        return self._tomls[folder]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, tomllib.TOMLDecodeError, InputError, UsageError) as error:
        raise InputError(f"{path} cannot be used: {error}", "bad_settings") from None
