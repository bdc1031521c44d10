"""The questions, as methods that `Ledger` inherits.

The commands, the live pages' forms and the functions of `pipeline` are generated from these signatures. Each
method imports its answer's module only when it is called, so that `--help` starts quickly.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

from pipeline.signatures import Mappings, StrPath, checked

if TYPE_CHECKING:
    from pipeline.ingestion.checkout_results import Recorded
    from pipeline.questions.best.best import Best
    from pipeline.questions.best.placing import Placed
    from pipeline.questions.compare import Compared
    from pipeline.questions.dtype_sweeps import Sweeps
    from pipeline.questions.gate import Gated
    from pipeline.questions.history import History
    from pipeline.questions.overview.coverage import Coverage
    from pipeline.questions.overview.credits import Sources
    from pipeline.questions.overview.explain import Explained
    from pipeline.questions.overview.listing import Runs
    from pipeline.questions.overview.quality import Quality
    from pipeline.questions.regressions import Regressions
    from pipeline.questions.run_sources import RunSource
    from pipeline.questions.scoring.leaderboard import Leaderboard
    from pipeline.questions.scoring.score import Score
    from pipeline.questions.tuning_gains import TuningGains
    from pipeline.render.answer import Answer
    from pipeline.sources.checkout import CheckoutState

Asked = TypeVar("Asked", bound="Answer")

Where = Annotated[Mapping[str, object] | None, "Only runs with this size, label or column."]
Mode = Annotated[str | None, "Which baseline, such as torch-compile-inductor. By default, torch."]
Statistic = Annotated[
    Literal["mean", "median", "min"] | None, "Which time to compare. A gate uses medians if it can."
]
Percent = Annotated[float | None, "Fail on a slowdown of over this many percent."]
FailOnMissing = Annotated[bool, "Fail on what is missing, suspect, broken or not judged, with no threshold."]
AllowMissing = Annotated[bool, "Let a gate pass with runs that are missing, suspect or not judged."]
Thresholds = Annotated[
    StrPath | Mapping[str, float | bool] | None,
    "A TOML file with [thresholds]. By default, the kledger.toml in or above the current folder.",
]


class Questions:
    def _ask(self, question: Callable[["RunSource"], Asked]) -> Asked:
        """Calls `question` with the runs to read from."""
        raise NotImplementedError

    def _record(
        self,
        results: Sequence[str],
        git: StrPath,
        place: "CheckoutState",
        settings: Mapping[str, object],
        mapping: Mappings | None,
    ) -> "Recorded":
        """Ingests a checkout's results for `gate`."""
        raise NotImplementedError

    @checked
    def best(
        self,
        operation: Annotated[
            str | None, "Such as gemm or attention, or a KernelBench problem: level1/19."
        ] = None,
        *,
        gpu: Annotated[str | Iterable[str] | None, "A GPU's name, or a word of it such as H100."] = None,
        precision: Annotated[str | None, "Such as bf16."] = None,
        where: Annotated[Mapping[str, object] | None, "A size or setting, such as m=4096."] = None,
        along: Annotated[str | None, "Give time and rate against this dimension."] = None,
        implementation: Annotated[str | Iterable[str] | None, "Only this implementation."] = None,
        of: Annotated[str | None, "Rank each run of this collection among the public times."] = None,
    ) -> "Best | Placed":
        """List the quickest implementations of an operation, over every source.

        Example: kledger best gemm --gpu H100 --where m=4096 --where n=4096 --where k=4096
        """
        from pipeline.errors import UsageError
        from pipeline.questions.best.best import Best
        from pipeline.questions.best.finding import Search
        from pipeline.questions.best.placing import Placed

        if operation is None and of is None:
            raise UsageError(
                "name an operation, such as gemm, or a collection with --of. "
                "kledger coverage lists the operations."
            )
        if of is not None and along:
            raise UsageError("--along and --of ask for different things. Give one of them.")
        sizes = {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in (where or {}).items()
        }
        search = Search(operation, as_list(gpu), sizes, precision, as_list(implementation))
        return (
            self._ask(lambda source: Best(source, search, along))
            if of is None
            else self._ask(lambda source: Placed(source, of, search))
        )

    @checked
    def compare(
        self,
        a: Annotated[str, "The reference: the baseline, or the older runs."],
        b: Annotated[str, "What is judged. A speed-up above 1 means that it is faster."],
        *,
        by: Annotated[
            str | Iterable[str] | None, "Summarise by each value of this column, such as operation."
        ] = None,
        across_gpus: Annotated[bool, "Compare runs from different GPUs."] = False,
        statistic: Statistic = None,
        fail_on_regression: Percent = None,
        fail_on_missing: FailOnMissing = False,
        allow_missing: AllowMissing = False,
        thresholds: Thresholds = None,
    ) -> "Compared":
        """Say where B is faster or slower than A.

        Name runs as COLLECTION or COLLECTION/IMPLEMENTATION. Add [KEY=VALUE] to choose by any column.

        The newest measurements count. For earlier ones, add @previous, @COMMIT or @2026-03-05.
        """
        from pipeline.questions.compare import compare
        from pipeline.questions.gate_rules import GateRules

        rules = GateRules.parse(fail_on_regression, fail_on_missing, allow_missing, thresholds)
        return self._ask(
            lambda source: compare(source, a, b, rules, statistic, as_list(by), across_gpus=across_gpus)
        )

    @checked
    def gate(
        self,
        results: Annotated[StrPath | Iterable[StrPath], "The folder or files that the benchmarks wrote."],
        *,
        base: Annotated[
            str | None, "The commit to compare with. By default, the one that this builds on."
        ] = None,
        git: Annotated[StrPath, "The checkout that was measured."] = ".",
        settings: Annotated[
            Mapping[str, object] | None, "Context that the files lack, as for ingest."
        ] = None,
        mapping: Annotated[Mappings | None, "TOML that says what a table's fields mean."] = None,
        statistic: Statistic = None,
        fail_on_regression: Annotated[
            float | None, "The threshold in percent. By default kledger.toml's, or 5."
        ] = None,
        allow_missing: AllowMissing = False,
        thresholds: Thresholds = None,
    ) -> "Gated":
        """Record a checkout's results, and pass or fail them against its base.

        It is the one step that a CI job needs. It exits 0 only for a pass.
        """
        from pipeline.questions.gate import Gated
        from pipeline.questions.gate_rules import GateRules
        from pipeline.sources.checkout import checkout_state

        rules = GateRules.parse(fail_on_regression, False, allow_missing, thresholds, Path(git))
        place = checkout_state(os.fspath(git), rules.main, base, paths := as_list(results))
        recorded = self._record(paths, git, place, settings or {}, mapping)
        return self._ask(lambda source: Gated(source, recorded, rules, statistic))

    @checked
    def regressions(
        self,
        selector: Annotated[str | None, "A collection, or a part of one. By default, all."] = None,
        *,
        statistic: Statistic = None,
        fail_on_regression: Percent = None,
        fail_on_missing: FailOnMissing = False,
        allow_missing: AllowMissing = False,
        thresholds: Thresholds = None,
    ) -> "Regressions":
        """Find lasting changes and broken kernels."""
        from pipeline.questions.comparison import judged_statistic
        from pipeline.questions.gate_rules import GateRules
        from pipeline.questions.regression_search import search
        from pipeline.questions.regressions import Regressions

        rules = GateRules.parse(fail_on_regression, fail_on_missing, allow_missing, thresholds)
        return self._ask(
            lambda source: Regressions(
                search(source, selector, rules, judged_statistic(statistic, rules)), rules
            )
        )

    @checked
    def history(
        self,
        name: Annotated[str, "A problem or an implementation, alone or as COLLECTION/NAME; or a collection."],
        *,
        where: Where = None,
    ) -> "History":
        """Show one kernel over commits, time or a framework's versions.

        Example: kledger history nightly/softmax --where n=4096
        """
        from pipeline.questions.history import history

        return self._ask(lambda source: history(source, name, where or {}))

    @checked
    def score(
        self,
        collection: Annotated[str, "The candidates."],
        baseline: Annotated[
            str | None, "The collection that has the baseline, for speeds. It may be the same."
        ] = None,
        *,
        mode: Mode = None,
        over: Annotated[
            Literal["attempted", "level"] | None,
            "The problems to divide by. By default the level, or the runs' one subset.",
        ] = None,
        force: Annotated[bool, "Score incomparable pairs too."] = False,
    ) -> "Score":
        """Score generated kernels: correctness, pass@k and fast_p."""
        from pipeline.questions.scoring.score import Score

        return self._ask(lambda source: Score(source, collection, baseline, mode, over, force))

    @checked
    def leaderboard(
        self,
        collections: Annotated[str | Iterable[str], "By default, all that hold generated kernels."] = (),
        baseline: Annotated[
            str | None, "The collection that has the baseline. By default, each one's own."
        ] = None,
        *,
        mode: Mode = None,
        by: Annotated[str, "A row for each value of this label, such as turn."] = "model",
        over: Annotated[
            Literal["attempted", "common", "level"] | None,
            "The problems to divide by. By default the level, or the runs' one subset.",
        ] = None,
        rank: Annotated[
            Literal["correct", "fast"], "Order by correctness, or by the strict fast_p."
        ] = "correct",
        p: Annotated[float, "The p of fast_p: the speed-up to beat."] = 1.0,
        seed: Annotated[int, "The bootstrap's random seed."] = 0,
    ) -> "Leaderboard":
        """Rank models on each KernelBench level, over one set of problems."""
        from pipeline.questions.scoring.leaderboard import Leaderboard
        from pipeline.questions.scoring.ranking import RankingOptions, rank_models

        chosen, names = RankingOptions(by, over, rank, p, seed), as_list(collections)
        return self._ask(
            lambda source: Leaderboard(rank_models(source, names, baseline, mode, chosen), chosen)
        )

    def coverage(self) -> "Coverage":
        """Count the runs of each operation on each GPU."""
        from pipeline.questions.overview.coverage import Coverage

        return self._ask(Coverage)

    def quality(self) -> "Quality":
        """Count suspect runs by source and reason, flags and rejects."""
        from pipeline.questions.overview.quality import Quality

        return self._ask(Quality)

    def sources(self) -> "Sources":
        """List the sources, with their licences and credits."""
        from pipeline.questions.overview.credits import Sources

        return self._ask(Sources)

    @checked
    def runs(
        self,
        selector: Annotated[str | None, "A collection, or a part of one. By default, all."] = None,
        *,
        gpu: Annotated[str | None, "A GPU's name, or a word of it such as H100."] = None,
        flag: Annotated[str | None, "Only runs with this flag, or those that are suspect or failed."] = None,
        where: Where = None,
        limit: Annotated[int, "List at most this many runs."] = 100,
    ) -> "Runs":
        """List runs, with their times and flags."""
        from pipeline.questions.overview.listing import Runs

        return self._ask(lambda source: Runs(source, selector, gpu, flag, where or {}, limit))

    @checked
    def explain(self, run: Annotated[str, "Its digest or external id, or the start of one."]) -> "Explained":
        """Say all that is known of one run: its origin, method, flags and record."""
        from pipeline.questions.overview.explain import Explained

        return self._ask(lambda source: Explained(source, run))

    @checked
    def sweeps(self, selector: Annotated[str | None, "A collection. By default, all."] = None) -> "Sweeps":
        """Show the rate of each type against the memory held, from sweeps."""
        from pipeline.questions.dtype_sweeps import Sweeps

        return self._ask(lambda source: Sweeps(source, selector))

    def tuning_gains(self) -> "TuningGains":
        """Show what each picked cuBLASLt rank gains over rank 0."""
        from pipeline.questions.tuning_gains import TuningGains

        return self._ask(TuningGains)


QUESTIONS = {name: method for name, method in vars(Questions).items() if not name.startswith("_")}


def as_list(names: StrPath | Iterable[StrPath] | None) -> list[str]:
    """Turns one name or path, several, or None into a list of strings."""
    return (
        [os.fspath(names)] if isinstance(names, str | PathLike) else [os.fspath(name) for name in names or ()]
    )
