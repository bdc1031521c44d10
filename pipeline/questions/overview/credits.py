"""`sources`: where the runs came from, with each source's licence and credit."""

from typing import Any

import polars as pl

from pipeline.questions.run_sources import DatasetSource, RunSource, is_sample
from pipeline.render.answer import Answer, Block, Cell, Sheet, count
from pipeline.render.wording import counted

_TERMS = ("repository", "licence", "credit")
_INPUT: dict[str, Any] = {**dict.fromkeys((*_TERMS, "format", "file"), pl.String), "runs": pl.Int64}
col = pl.col


class Sources(Answer):
    """What `sources` returns."""

    def __init__(self, source: RunSource) -> None:
        self._is_dataset, rows = isinstance(source, DatasetSource), []
        for each in (each for each in source.inputs if not each.error):
            # A catalog that was read from a local file states its terms by collection.
            terms = {**each.context.facts.get("terms", {}).get(each.collection, {}), **each.context.facts}
            terms |= {"repository": "Kernel Ledger's samples"} if is_sample(each) else {}
            rows.append((*map(terms.get, _TERMS), each.format, f"{each.origin} {each.digest}", each.runs))
        formats = col("format").drop_nulls().unique().sort().str.join(", ")
        groups = pl.DataFrame(rows, _INPUT, orient="row").group_by(_TERMS)
        self._rows = groups.agg(formats=formats, files=col("file").n_unique(), runs=col("runs").sum()).sort(
            _TERMS, nulls_last=True
        )

    @property
    def headline(self) -> str:
        if self._is_dataset:
            return "A dataset names its sources, with their licences and credits, in its README.md."
        return f"{counted(int(self._rows['files'].sum()), 'file')} from {counted(len(self._rows), 'source')}."

    def blocks(self, everything: bool = False) -> list[Block]:
        rows: list[list[Cell]] = [
            [repository or "Local files", formats, count(files), count(runs), licence or "", credit or ""]
            for repository, licence, credit, formats, files, runs in self._rows.rows()
        ]
        return (
            [Sheet(("Source", "Formats", "Files", "Runs", "Licence", "Credit"), rows).without_empty_columns()]
            if rows
            else []
        )

    def to_polars(self) -> pl.DataFrame:
        return self._rows

    def fields(self) -> dict[str, Any]:
        return {"sources": self._rows}
