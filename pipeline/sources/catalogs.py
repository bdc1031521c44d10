"""The optional public sources: results that other projects commit, each taken as it stands at a pin."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Any

import orjson

from pipeline.errors import SourceError, UsageError
from pipeline.records.canonical import digest_bytes
from pipeline.records.context import PAST_COMMIT
from pipeline.sources import pinned
from pipeline.sources.pinned import Pinned
from pipeline.sources.repository import Commit, Oversized, Repository, github_origin
from pipeline.sources.source_file import SourceFile


@dataclass(frozen=True)
class Catalog:
    name: str  # also its collection, unless its runs name their own
    repository: str
    path: str  # its data folder
    format: str
    licence: str
    credit: str
    # Either the folder is taken whole, and this gives the files to read,
    choose: Callable[[Pinned, str], list[str]] | None = None
    # or the files that match these patterns are fetched one by one.
    patterns: tuple[str, ...] = ()
    by_first_folder: bool = False  # each folder in `path` is a collection
    parts: tuple[str, ...] = ()  # those folders, for Dagster to list before anything is fetched
    bundles: bool = True
    has_history: bool = False  # its rows state their own times, so its earlier versions can be taken too

    def collection_of(self, path: str) -> str:
        return f"{self.name}-{path.partition('/')[0]}" if self.by_first_folder else self.name

    def path_in(self, origin: str) -> str | None:
        """A fetched file's path below its data folder. None for a file from anywhere else."""
        match = re.fullmatch(rf"github:[^:]+:{re.escape(self.path)}/(.+)", origin)
        return match[1] if match else None

    def facts(self, repository: str) -> dict[str, Any]:
        return {"repository": repository, "licence": self.licence, "credit": self.credit}


def _benchmark_tables(found: Pinned, folder: str) -> list[str]:
    paths = sorted([*found.files, *(file.path for file in found.oversized)])
    tables = [path for path in paths if PurePosixPath(path).match(f"{folder}/*benchmark_data*.csv")]
    return tables or [f"{folder}/all_benchmark_data.csv"]


def _newest_export(found: Pinned, folder: str) -> list[str]:
    """The export that `latest.json` names. It supersedes the older ones beside it."""
    with suppress(KeyError, TypeError, ValueError):
        latest = orjson.loads(found.files[f"{folder}/latest.json"])
        path = f"{folder}/{latest['file']}"
        if path not in found.files or digest_bytes(found.files[path]) == f"sha256:{latest['sha256']}":
            return [path]
    raise SourceError(
        f"{found.repository} at commit {found.pin.sha[:12]} has no {folder}/latest.json that names an export "
        "with a matching checksum. Choose another --revision."
    )


CATALOGS: Mapping[str, Catalog] = MappingProxyType(
    {
        catalog.name: catalog
        for catalog in (
            Catalog(
                "liger-kernel",
                "linkedin/Liger-Kernel",
                "benchmark/data",
                "liger-csv",
                "BSD-2-Clause",
                "Liger-Kernel, by LinkedIn Corporation and contributors",
                _benchmark_tables,
                has_history=True,
            ),
            Catalog(
                "kernelindex",
                "SamMausberg/KernelIndex",
                "registry/exports",
                "kernelindex",
                # KernelIndex's Apache-2.0 covers its code alone.
                "That of the original source, which the catalog does not state",
                "the KernelIndex catalog",
                _newest_export,
            ),
            Catalog(
                "aiconfigurator",
                "ai-dynamo/aiconfigurator",
                "aic-core/src/aiconfigurator_core/systems/data",
                "aiconfigurator",
                "Apache-2.0",
                "aiconfigurator, by NVIDIA Corporation and contributors",
                patterns=("/*/*/*/*/*_perf.parquet",),
                by_first_folder=True,
                parts=(
                    *("a100_sxm", "b200_sxm", "b300_sxm", "b60", "gb200", "gb300"),
                    *("h100_sxm", "h200_sxm", "l40s", "rtx_pro_6000_server"),
                ),
                bundles=False,
            ),
            Catalog(
                "aiter",
                "ROCm/aiter",
                "aiter/configs",
                "aiter",
                "MIT",
                "AITER, by Advanced Micro Devices, Inc. and contributors",
                patterns=("*.csv", "!*untuned*"),
                bundles=False,
            ),
        )
    }
)


def named(name: str) -> Catalog:
    if name not in CATALOGS:
        raise UsageError(f'"{name}" is not a catalog. The catalogs are {", ".join(CATALOGS)}.')
    return CATALOGS[name]


def fetch_whole(
    catalog: Catalog, repository: Repository, revision: str | None
) -> tuple[Commit, list[tuple[SourceFile, Oversized | None]]]:
    """Fetches a catalog's folder. Gives the pin and its files, an oversized one without bytes.

    Raises SourceError.
    """
    found = pinned.fetch(repository, catalog.path, revision, upstream=catalog.repository)
    files, oversized = [], {file.path: file for file in found.oversized}
    for path in catalog.choose(found, catalog.path) if catalog.choose else ():
        file = _source_file(catalog, found, path)
        if path not in found.files and path not in oversized:
            raise SourceError(f"{file.origin} is not a file. Choose another --revision.")
        files.append((file, oversized.get(path)))
    return found.pin, files


def fetch_versions(
    catalog: Catalog, repository: Repository, revision: str | None
) -> list[tuple[Commit, SourceFile, Oversized | None]]:
    """Every version of its files up to the pin, oldest first, with the commit that wrote it.

    Raises SourceError.
    """
    if not catalog.has_history:
        raise UsageError(f"{catalog.name} is taken as it stands at one revision, so it has no history.")
    versions = []
    for found in pinned.fetch_versions(repository, catalog.path, revision, upstream=catalog.repository):
        oversized = {file.path: file for file in found.oversized}
        for path in catalog.choose(found, catalog.path) if catalog.choose else ():
            if path in found.files or path in oversized:
                file = _source_file(catalog, found, path)
                file.facts = {**file.facts, PAST_COMMIT: found.pin.sha}
                versions.append((found.pin, file, oversized.get(path)))
    return versions


def _source_file(catalog: Catalog, found: Pinned, path: str) -> SourceFile:
    origin, facts = github_origin(found.repository, found.pin, path), catalog.facts(found.repository)
    return SourceFile(
        origin, PurePosixPath(path).name, catalog.name, found.files.get(path), catalog.format, facts
    )


def credited(facts: Mapping[str, Any], collection: str) -> dict[str, Any]:
    """A catalog's facts, with the collection's own licence and credit if the file states them."""
    own = dict(facts)
    terms = own.pop("terms", {}).get(collection, {})
    own["licence"] = terms.get("licence", own["licence"])
    if "credit" in terms:
        own["credit"] = f"{terms['credit']}, through {own['credit']}"
    return own
