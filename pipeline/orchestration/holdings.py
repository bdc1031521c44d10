"""What the store holds of each source. A source's asset shows this, whoever wrote it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from pipeline.ingestion import public
from pipeline.orchestration import metadata
from pipeline.questions.retrying import read_again_if_overlapped
from pipeline.questions.run_sources import is_sample
from pipeline.readers import capture, kernelbench_upstream
from pipeline.sources.catalogs import CATALOGS, Catalog
from pipeline.store.columns import REJECTS, RUNS
from pipeline.store.store import Store
from pipeline.store.survey import StoredInput


def asset_name(*words: str) -> str:
    """The asset's name for a catalog, or for a catalog and one of its parts."""
    return "_".join(words).replace("-", "_")


def _is_in(catalog: Catalog, folder: str, stored: StoredInput) -> bool:
    path = catalog.path_in(stored.origin)
    return path is not None and path.startswith(folder)


# By asset, its catalog and its folder there. A catalog's parts come before the whole.
FOLDERS = {
    **{asset_name(each.name, part): (each, f"{part}/") for each in CATALOGS.values() for part in each.parts},
    **{asset_name(each.name): (each, "") for each in CATALOGS.values()},
}
PARTS = [asset for asset, (_, folder) in FOLDERS.items() if folder]
# For each source asset, a test of whether an input belongs to it.
SOURCES: Mapping[str, Callable[[StoredInput], bool]] = {
    "tables": lambda stored: stored.format == kernelbench_upstream.FORMAT,
    "local_files": lambda stored: not stored.origin.startswith("github:") and not is_sample(stored),
    "gpu_benchmarks": lambda stored: stored.format == capture.FORMAT and not is_sample(stored),
    "h100_samples": is_sample,
    **{asset: partial(_is_in, *place) for asset, place in FOLDERS.items()},
}


@dataclass
class Holdings:
    store: Store
    inputs: Sequence[StoredInput]
    inbox: Path

    def of(self, asset: str) -> list[StoredInput]:
        return list(filter(SOURCES[asset], self.inputs))

    def version(self, asset: str | None = None) -> dg.DataVersion:
        """The data version of one source asset, or of the whole store."""
        inputs = self.of(asset) if asset else self.inputs
        return metadata.data_version([self.store.location, *((each.id, each.runs) for each in inputs)])

    def figures(self, asset: str) -> dict[str, Any]:
        inputs = self.of(asset)
        figures = {"dagster/row_count": sum(each.runs for each in inputs), "files": len(inputs)}
        return (
            figures
            | (self._of_catalog(asset) if asset in FOLDERS else {})
            | read_again_if_overlapped(self.store, partial(self._of_rows, inputs))
            | metadata.location(self.store, "tables/runs")
        )

    def rejected(self, inputs: Sequence[StoredInput]) -> dg.JsonMetadataValue:
        """Counts rejects by reason, in the newest version of each file that has not left the inbox."""
        newest = {(each.origin, each.collection): each for each in inputs}
        standing = [
            each
            for each in newest.values()
            if each.rejects and (self.inbox not in (path := Path(each.origin)).parents or path.exists())
        ]
        return metadata.counts(
            Counter(self.store.rows_of(REJECTS, standing, ["reason"])["reason"].to_pylist())
        )

    def samples(self) -> dict[str, int]:
        """Metadata that says how many of the store's runs are the package's samples, if any are."""
        count = sum(each.runs for each in self.of("h100_samples"))
        return {"of which samples": count} if count else {}

    def lacking(self, asset: str) -> list[str]:
        """The files that upstream had when it was last listed, and that the store does not hold."""
        catalog, folder = FOLDERS[asset]
        held = {catalog.path_in(each.origin) for each in self.of(asset)}
        listed = public.listed_files(self.store, catalog.name)
        return [path for path in listed if path.startswith(folder) and path not in held]

    def _of_rows(self, inputs: Sequence[StoredInput]) -> dict[str, Any]:
        parts = {part for each in inputs if each.runs for part in each.parts}
        runs = self.store.scan(RUNS.name, parts=parts).filter(
            pl.col("input_id").is_in([each.id for each in inputs])
        )
        return metadata.of_runs(runs) | {"rejected": self.rejected(inputs)}

    def _of_catalog(self, asset: str) -> dict[str, Any]:
        catalog, folder = FOLDERS[asset]
        terms = {"licence": catalog.licence, "credit": catalog.credit}

        def pattern(path: str | None) -> str:
            name, is_folder, _ = str(path).removeprefix(folder).partition("/")
            return f"{folder}{name}{'/**' * bool(is_folder)}"

        runs, held, lacking = Counter[str](), Counter[str](), Counter(map(pattern, self.lacking(asset)))
        for each in self.of(asset):
            runs[name := pattern(catalog.path_in(each.origin))] += each.runs
            held[name] += 1
        rows = [
            {"filter": name, "runs": runs[name], "files held": held[name], "files not held": lacking[name]}
            for name in sorted({*held, *lacking}, key=lambda name: (not held[name], name))
        ]
        if not (catalog.patterns and rows):
            return terms
        return {"files not held": lacking.total(), "what is held": metadata.as_table(rows)} | terms
