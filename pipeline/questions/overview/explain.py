"""`explain`: all that is known of one run."""

from typing import Any

import orjson
import polars as pl

from pipeline.catalogue.describing import why_undescribed
from pipeline.catalogue.flags import MEANINGS
from pipeline.catalogue.operations import operations
from pipeline.errors import LedgerError, UsageError
from pipeline.questions import keys
from pipeline.questions.best.ranking import RATES, method_text
from pipeline.questions.overview.listing import FRAME_COLUMNS, other_figures, time_cell
from pipeline.questions.run_sources import RunSource, StoreSource
from pipeline.questions.runs import load, sizes_text, with_labels
from pipeline.questions.show import show
from pipeline.records.canonical import digest_of
from pipeline.render.answer import Answer, Block, Cell, Code, Link, Sheet
from pipeline.render.wording import duration, three_digits


class Explained(Answer):
    """What `explain` returns. `record` is what `kledger show` prints, or None for a dataset's run."""

    def __init__(self, source: RunSource, name: str) -> None:
        self.record = show(source.store, name) if isinstance(source, StoreSource) else None
        if self.record and "run" not in self.record:
            raise UsageError(f"{name} is a {self.record['kind']}, not a run. kledger show prints it.")
        runs = with_labels(
            load(
                source,
                source.run(digest_of(self.record["run"]) if self.record else name),
                *RATES,
                "bound_ns",
                "error",
                sizes_text().alias("dimensions"),
                keys.work_field("dtype"),
            )
        )
        if len(runs) != 1:
            raise LedgerError(
                f"{name!r} is the start of several runs. Give more of it."
                if len(runs)
                else f"no run's digest starts with {name!r}."
            )
        self._runs, self._run, self._other = (
            runs,
            runs.with_columns(why_undescribed(runs)).row(0, named=True),
            other_figures(source, runs).get(0),
        )

    @property
    def headline(self) -> str:
        run = self._run
        outcome = duration(run["latency_ns"]) or (self._other.text if self._other else run["status"])
        return (
            f"{run['label']} by {run['implementation']}: {outcome}"
            + f" on {run['gpu']}" * bool(run["gpu"])
            + ", suspect" * bool(run["suspect"])
        )

    def blocks(self, everything: bool = False) -> list[Block]:
        run = self._run
        facts: dict[str, Cell | None] = {
            "Status": ": ".join(filter(None, [run["status"], run["error"]])),
            "Time": run["latency_ns"]
            and " ".join(
                filter(
                    None,
                    [
                        time_cell(run).text,
                        run["statistic"],
                        time_cell(run).interval and f"(95%: {time_cell(run).interval})",
                    ],
                )
            ),
            "Work": run["undescribed"],
            "Least possible time": duration(run["bound_ns"]),
            "Rate": ", ".join(
                f"{three_digits(run[name])} {unit}"
                for name, unit in (("tflops", "TFLOPS"), ("gb_per_s", "GB/s"))
                if run[name]
            ),
            "Share of the roofline": run["share_of_roofline"] and f"{run['share_of_roofline']:.0%}",
            "Types": run["types"],
            "Method": method_text(*(run[name] for name in keys.METHOD)),
            "Framework": " ".join(filter(None, [run["framework"], run["framework_version"]])),
            "Model": run["model"],
            "Collection": Link(run["collection"], "runs", {"selector": run["collection"]}),
            "Origin": run["origin"] if (run["origin"] or "").startswith("github:") else run["file"],
            "Commit": run["commit"],
            "Recorded": f"{run['recorded_at']:%Y-%m-%d %H:%M} UTC",
            "History": Link(run["problem"], "history", self._history) if run["problem"] else None,
            "Digest": run["run_digest"],
        }
        blocks: list[Block] = [Sheet(("", ""), [[name, value] for name, value in facts.items() if value])]
        blocks += [
            Sheet(("Flag", "Meaning"), [[flag, MEANINGS.get(flag, "")] for flag in run["flags"]])
        ] * bool(run["flags"])
        return blocks + [
            Code(orjson.dumps(self.record, option=orjson.OPT_INDENT_2).decode().split("\n"))
        ] * bool(self.record)

    @property
    def _history(self) -> dict[str, object]:
        """The arguments of `history` for this run's series."""
        run = self._run
        if run["dataset_table"] in operations():
            name, sizes = run["dataset_table"], dict(pair.split("=", 1) for pair in run["dimensions"].split())
        else:
            name, sizes = run["problem"], orjson.loads(run["parameters"] or "{}")
        where = {
            key: value
            for key, value in {**sizes, "precision": run["dtype"]}.items()
            if type(value) in (int, str)
        }
        return {"name": "/".join(filter(None, [run["collection"], run["level"], name])), "where": where}

    def to_polars(self) -> pl.DataFrame:
        return self._runs.select(*FRAME_COLUMNS, *RATES, "bound_ns", "error").rename({"label": "problem"})

    def fields(self) -> dict[str, Any]:
        return {
            "run": orjson.loads(self.to_polars().write_json())[0],
            "undescribed": self._run["undescribed"],
            "record": self.record,
        }
