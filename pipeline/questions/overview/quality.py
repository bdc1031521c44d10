"""`quality`: the suspect runs by source and reason, every flag, and the entries that were rejected."""

from typing import Any

import polars as pl

from pipeline.catalogue.flags import MEANINGS, SUSPECT_FLAGS
from pipeline.questions.run_sources import RunSource, StoreSource
from pipeline.questions.runs import has_flag
from pipeline.render.answer import Answer, Block, Cell, Link, Sheet, count
from pipeline.render.wording import counted
from pipeline.store.columns import REJECTS

col = pl.col


class Quality(Answer):
    """What `quality` returns. A run with several flags counts under each."""

    def __init__(self, source: RunSource) -> None:
        census, runs = source.census, col("runs").sum()
        self._runs, self._suspect = census.select(
            runs, suspect=col("runs").filter(has_flag(*SUSPECT_FLAGS)).sum()
        ).row(0)
        flagged = census.explode("flags").rename({"flags": "flag"}).drop_nulls("flag")
        self._suspects = (
            flagged.filter(col("flag").is_in(SUSPECT_FLAGS))
            .group_by("source", "flag")
            .agg(runs)
            .sort(-col("runs"), "source", "flag")
        )
        self._flags = flagged.group_by("flag").agg(runs).sort(-col("runs"), "flag")
        rejects = (
            source.store.scan(REJECTS.name)
            if isinstance(source, StoreSource)
            else pl.LazyFrame(REJECTS.empty)
        )
        example = (
            pl.concat_str("collection", "position", "message", separator=": ", ignore_nulls=True)
            .min()
            .str.head(300)
        )
        self._rejects = (
            rejects.group_by("reason")
            .agg(entries=pl.len(), example=example)
            .sort("entries", "reason", descending=[True, False])
            .collect()
        )

    @property
    def headline(self) -> str:
        return (
            f"{self._suspect:,} of {counted(self._runs, 'run')} are suspect, "
            f"and {self._rejects['entries'].sum():,} entries were rejected."
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        def linked(flag: str) -> Cell:
            return Link(flag, "runs", {"flag": flag})

        sheets = [
            Sheet(
                ("Source", "Reason", "Runs"),
                [[source, linked(flag), count(n)] for source, flag, n in self._suspects.rows()],
                "Suspects",
            ),
            Sheet(
                ("Flag", "Runs", "Meaning"),
                [[linked(flag), count(n), MEANINGS.get(flag, "")] for flag, n in self._flags.rows()],
                "Flags",
            ),
            Sheet(
                ("Reason", "Entries", "Example"),
                [[why, count(n), example] for why, n, example in self._rejects.rows()],
                "Rejects",
            ),
        ]
        return [sheet for sheet in sheets if sheet.rows]

    def to_polars(self) -> pl.DataFrame:
        """A row for each source and reason of the suspect runs."""
        return self._suspects

    def fields(self) -> dict[str, Any]:
        return {
            "runs": self._runs,
            "suspect": self._suspect,
            "suspects": self._suspects,
            "flags": self._flags,
            "rejects": self._rejects,
        }
