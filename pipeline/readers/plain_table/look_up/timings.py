"""The runs that a row gives, from its fields of times: whose each is, and which verdicts are about it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from pipeline.readers.parsing.numbers import Numbers
from pipeline.readers.plain_table.cells import figure_in
from pipeline.readers.plain_table.look_up import verdict_words, vocabulary
from pipeline.readers.plain_table.look_up.fields import IGNORE, SAMPLE_TIME, Fields, TableField
from pipeline.readers.plain_table.look_up.questions import ARE_TIMES, LookedUp, OpenQuestion
from pipeline.readers.plain_table.look_up.vocabulary import RUN_STATISTICS, WORDS
from pipeline.readers.plain_table.mapping import BARE, BASELINES, CENTRES, TIME_KEYS
from pipeline.records.resource import token
from pipeline.records.units import Unit

RUN_ROLES = (BARE, "implementation", "baseline", "part", "problem", "size", SAMPLE_TIME)

_LONGEST_KERNEL_NS = 60e9
_WITH_UNIT = r"(?i)\d\s*[nuµμm]?s(ec|econd)?s?$"
_LABELLED = re.compile(r"(.*\S) \(\w+\)")  # as Triton heads a provider's column
_SIZE = re.compile(r"\d+(x\d+)*[kKMG]?(?=[^\d]*$)")  # the last one in a name
_PASSES = frozenset(("fwd", "bwd", "forward", "backward"))
_ANY_TOTAL = WORDS["times.totals"] | WORDS["times.maybe_totals"]
_REFERENCES = frozenset(("baseline", "reference", "ref"))


@dataclass
class TimeFields:
    """The fields with the times of one run."""

    subject: str  # as in `TimeName`
    fields: dict[str, TableField] = field(default_factory=dict)  # by statistic
    implementation: str = ""
    part: str = ""
    problem: str = ""
    size: tuple[str, str] | None = None  # a parameter's name, and the value that the field's name states
    is_baseline: bool = False
    count: TableField | None = None  # of its samples or calls
    is_total: bool = False  # of a loop, to be divided by its calls

    @property
    def lead(self) -> TableField:
        return next(self.fields[statistic] for statistic in RUN_STATISTICS if statistic in self.fields)

    @property
    def answered(self) -> TableField | None:
        return next((each for each in self.fields.values() if each.is_answered), None)

    @property
    def is_own(self) -> bool:
        return not (self.implementation or self.part or self.problem)

    @property
    def is_bare(self) -> bool:
        return BARE in self.fields and self.fields.keys().isdisjoint(("mean", "median"))


def timings_of(fields: Fields, found: LookedUp) -> list[TimeFields]:
    """Times that are no runs become metrics. Asks whose any other time is."""
    timed = [each for each in fields if each.time and each.role in RUN_ROLES]
    if any(each.time and each.time.unit for each in timed):
        for each in [each for each in timed if each.key == BARE and not each.is_answered]:
            each.role = "date"  # beside a column with a unit, a plain `time` is the time of day
            timed.remove(each)
    _join_answered_statistics(timed)
    answered = Counter(each.time[::2] for each in timed if each.time and each.is_answered)
    by_subject: dict[str, list[TableField]] = {}
    for each in timed:
        assert each.time
        # Two answered columns whose names differ only in a word such as `kernel` are two runs.
        if each.is_answered and answered[each.time[::2]] > 1:
            each.time = each.time._replace(subject=each.key)
        by_subject.setdefault(each.time.subject, []).append(each)
    # An answer for one of a subject's columns is for all of them.
    refused = {
        each.time.subject for each in fields if each.time and each.role not in (*RUN_ROLES, "date")
    } - {""}
    timings = []
    for subject, own in by_subject.items():
        timing = _by_statistic(subject, own, found)
        is_run = not timing.fields.keys().isdisjoint(RUN_STATISTICS)
        if is_run and (
            timing.answered or (subject not in refused and _is_a_run(timing, by_subject, fields, found))
        ):
            timings.append(timing)
        else:
            for each in timing.fields.values():
                each.role = each.role if each.role == IGNORE else "metric"
    # The answer `time` makes a column the row's own time, if no other column is that.
    plain = [each for each in timings if not each.subject or (each.answered and each.answered.role == BARE)]
    for timing in timings:
        _identify(timing, may_be_own=len(plain) == 1)
    # Among several implementations, as in torch_us, triton_us and cuda_us, each has its name.
    others = [each for each in timings if each.implementation]
    for own_time in (
        each for each in timings if each.is_own and not all(other.is_baseline for other in others)
    ):
        own_time.implementation = next(
            (word for word in vocabulary.words_of(own_time.lead.name) if word in ("cuda", "gpu")), ""
        )
    return timings


def _join_answered_statistics(timed: list[TableField]) -> None:
    """If `mín_ms` alone is answered `minimum`, its unknown word names that statistic, and no other run."""
    names = [each.time for each in timed if each.time]
    statistics, subjects = Counter(e.statistic for e in names), Counter(e.subject for e in names)
    for each in timed:
        assert each.time
        statistic, _, subject = each.time
        is_said = each.is_answered and each.role == BARE and statistic != BARE and not each.called
        if is_said and statistics[statistic] == subjects[subject] == 1 and not _has_known_words(subject):
            each.time = each.time._replace(subject="")


def _has_known_words(subject: str) -> bool:
    return any(
        word in WORDS["times.parts"] or vocabulary.is_implementation(word) for word in subject.split("_")
    )


def _by_statistic(subject: str, fields: list[TableField], found: LookedUp) -> TimeFields:
    timing = TimeFields(subject)
    for each in sorted(fields, key=lambda each: (not each.is_answered, not each.first_cells)):
        assert each.time
        first = timing.fields.setdefault(each.time.statistic, each)
        assert first.time
        if first is each:
            continue
        # One time in two units is no conflict, and the finer unit has lost less to rounding.
        if (
            each.time.unit
            and first.time.unit
            and each.time.unit is not first.time.unit
            and not first.is_answered
        ):
            finer, coarser = (each, first) if each.time.unit.scale < first.time.unit.scale else (first, each)
            timing.fields[each.time.statistic], coarser.role = finer, IGNORE
        elif each.holds_lists != first.holds_lists and not (first.is_answered or each.is_answered):
            single, listed = (first, each) if each.holds_lists else (each, first)  # the samples behind it
            timing.fields[each.time.statistic], listed.role = single, IGNORE
        elif not each.first_cells or (first.is_answered and not each.is_answered):
            each.role = "metric"
        else:
            found.ask_of(each.name, f'"{first.name}" also gives the {each.time.statistic}: make one a metric')
    timing.fields = dict(sorted(timing.fields.items(), key=lambda item: fields.index(item[1])))
    return timing


def _is_a_run(timing: TimeFields, subjects: Collection[str], fields: Fields, found: LookedUp) -> bool:
    """Whether a time that has no answer is a run. Asks, unless the vocabulary knows whose it is."""
    words = timing.subject.split("_")
    whose = "_".join(word for word in words if word not in WORDS["times.parts"])
    # `cpu_ms` may be the host's share of the work. Only a speed-up shows that it is another implementation.
    if words == ["cpu"] and not fields.are_usual:
        if any("speedup" in each.key for each in fields) and all(
            each.is_answered for each in fields.having("implementation")
        ):
            timing.lead.answer("implementation")
            return True
    elif not whose or WORDS["times.totals"].issuperset(words):
        # Beside the row's own time, a part is a figure of that run.
        return not timing.subject or "" not in subjects
    # If PyTorch has rows of its own, `eager_ms` may be a way to launch each row's kernel.
    of_rows = {
        token(cell)
        for each in fields.having("implementation")
        if not each.is_answered
        for cell in each.first_cells
    }
    if vocabulary.is_implementation(whose) and (whose in _REFERENCES or BASELINES.isdisjoint(of_rows)):
        return True
    may_be_a_run = whose in WORDS["times.may_be_runs"] and not fields.are_usual
    # `triton_compile_ms` is no run, while `index_build_ms` may be another operation.
    others = [word for word in words if word not in WORDS["times.no_run"]]
    if len(others) < len(words) and all(map(_has_known_words, others)) and not may_be_a_run:
        return False
    if answer := found.answers.columns.get("*"):
        timing.lead.answer(answer)
        return answer in RUN_ROLES
    found.ask_of(timing.lead.name, ARE_TIMES)
    return True


def _identify(timing: TimeFields, *, may_be_own: bool) -> None:
    """Sets whose time it is."""
    words = list(filter(None, timing.subject.split("_")))
    part = "_".join(word for word in words if word in WORDS["times.parts"])
    whose = "_".join(word for word in words if word not in WORDS["times.parts"] | WORDS["times.totals"])
    labelled = _LABELLED.fullmatch(timing.lead.name)
    written = labelled[1] if labelled and timing.lead.grid.key(labelled[1]) == whose else whose
    said = timing.answered
    role, called = (said.role, said.called) if said else (None, "")
    if role == SAMPLE_TIME:
        timing.implementation = called
    elif role == "size":
        stated = _SIZE.search(timing.lead.name)
        timing.size = called or "size", stated[0] if stated else timing.subject or timing.lead.key
    elif role in ("part", "problem"):
        setattr(timing, role, called or timing.subject or timing.lead.key)
    elif role in ("implementation", "baseline") and (called or not whose):
        timing.implementation = called or timing.subject or timing.lead.key
    elif role in ("implementation", "baseline") and not _PASSES.issuperset(part.split("_")) and part:
        timing.implementation = timing.subject
    elif called or not (role == BARE and may_be_own):
        timing.implementation, timing.part = called or written, part
    is_reference = whose in BASELINES or not _REFERENCES.isdisjoint(words)
    timing.is_baseline = bool(timing.implementation) and (role == "baseline" or is_reference)


def take_counts(
    timings: Sequence[TimeFields], fields: Fields, statistic: str | None, found: LookedUp
) -> None:
    """Gives each timing its count. Marks the totals that it divides, and asks about those that it might."""
    counts = _counts_of_rows(timings, fields, statistic)
    is_of_loop = bool(counts) and _counts_a_loop(counts[0])
    # Beside `fwd_ms` and `bwd_ms`, a total is the sum of the parts of one call.
    has_parts = len(timings) > 1 and any(each.part not in ("", "total") for each in timings)
    for timing in (each for each in timings if each.is_bare):
        words = set(timing.lead.key.split("_"))
        is_total = not WORDS["times.totals"].isdisjoint(words)
        is_doubtful = bool(_ANY_TOTAL & words) or not (fields.are_usual or _is_of_one_call(timing))
        if statistic != "total" and (has_parts or not words.isdisjoint(("per", "iter", "iteration", "call"))):
            continue
        if counts and (statistic == "total" or (is_total and is_of_loop and len(counts) == 1)):
            timing.is_total, timing.part = True, timing.part.replace("total", "").strip("_")
            found.warnings += [
                f'"{timing.lead.name}" is divided by "{counts[0].name}" to give the time of one call. '
                f"If it is that already, pass --set ignore={counts[0].key}."
            ] * (statistic != "total")
        elif statistic == "total":
            doubt = "statistic=total needs the number of calls. Name its column, as in --column loops=count."
            found.questions.append(OpenQuestion("statistic", doubt))
        elif statistic in (None, "sample") and counts and (is_total or (is_of_loop and is_doubtful)):
            doubt = (
                f'"{timing.lead.name}" may be the time of a whole loop. '
                "Pass --set statistic=total to divide it "
                f'by the column "{counts[0].name}", or statistic=mean if it is that of one call.'
            )
            found.questions.append(OpenQuestion("statistic", doubt))
    for each in counts[1:]:
        each.role = "parameter" if fields.are_usual else "metric"
    for timing in timings:
        own = (each for each in fields.having("count") if each.called == timing.subject)
        timing.count = next(own, counts[0] if counts else None)


def _counts_of_rows(timings: Sequence[TimeFields], fields: Fields, statistic: str | None) -> list[TableField]:
    """The fields that count a row's samples or calls, likeliest first. Other counts become metrics."""
    counts = sorted((e for e in fields if e.role == "count" and not e.called), key=_as_a_count)
    bare = [each for each in timings if each.is_bare]
    if statistic == "total" or any(_ANY_TOTAL.intersection(each.lead.key.split("_")) for each in bare):
        if not (counts or fields.are_usual):
            counts = [each for each in fields.having("setting") if _is_a_loop_above(each)]
            for each in counts:
                each.role = "count"
        return counts
    may_be_samples = len(bare) == len(timings) and not fields.are_usual
    is_numbered = statistic is None and bool(fields.having("sample"))
    for each in counts:
        # A profiler's mean is over its calls, but one timed call may launch several kernels.
        is_of_kernels = each.key in WORDS["counts.launches"] or (bare and each.key in WORDS["counts.calls"])
        # A row that is one sample has no samples of its own.
        is_sample = statistic == "sample" or (is_numbered and not _counts_a_loop(each))
        if is_of_kernels or (may_be_samples and is_sample):
            each.role = "metric"
    return [each for each in counts if each.role == "count"]


def _is_of_one_call(timing: TimeFields) -> bool:
    """A latency is, and so is a time that has a spread beside it or lists its samples."""
    return "latenc" in timing.lead.key or len(timing.fields) > 1 or timing.lead.holds_lists


def _is_a_loop_above(setting: TableField) -> bool:
    """Whether it stands above the rows, and says how many calls each of their loops made."""
    is_count = vocabulary.role_of(setting.name.rpartition(".")[2]) == "count"
    return setting.is_shared and is_count and _counts_a_loop(setting)


def _counts_a_loop(count: TableField) -> bool:
    words = vocabulary.words_of(count.name)
    return any(not WORDS[f"counts.{kind}"].isdisjoint(words) for kind in ("calls", "launches", "loops"))


def _as_a_count(count: TableField) -> tuple[bool, bool, int]:
    return not count.is_answered, not re.search("sample|trial", count.key), vocabulary.precedence(count.key)


def time_keys(
    timing: TimeFields, unit_field: TableField | None, unit: Unit | None, found: LookedUp
) -> dict[str, Any]:
    """Its times and their unit, as in a mapping. `unit` is the setting."""
    keys: dict[str, Any] = {}
    for statistic, each in timing.fields.items():
        (keys if statistic in TIME_KEYS else keys.setdefault("percentiles", {}))[statistic] = each.name
    units = {vocabulary.unit_in_name(each.name) for each in timing.fields.values()}
    lead, lead_unit = timing.lead, vocabulary.unit_in_name(timing.lead.name)
    _doubt_a_job(timing, lead_unit or unit, found)
    if None not in units:
        stated = (
            set(map(Unit.parse, unit_field.cells)) if unit_field and not unit_field.is_answered else set()
        )
        if unit_field and None not in stated and not stated <= units:
            found.ask_of(unit_field.name, f'"{lead.name}" states another unit: ignore this, or rename that')
        return keys | ({"unit": str(*units)} if len(units) == 1 else {})
    if unit_field:
        return keys | {"unit": {"field": unit_field.name}}
    is_centre = not timing.fields.keys().isdisjoint(CENTRES)
    is_asked = any(each.key == "unit" for each in found.questions)
    if is_centre and not (is_asked or lead_unit or unit or lead.grid.matches(lead.name, _WITH_UNIT).any()):
        doubt = f'"{lead.name}" has no unit. Pass --set unit=ms (or ns, us, s).'
        found.questions.append(OpenQuestion("unit", doubt, reason="unit_missing"))
    return keys


def _doubt_a_job(timing: TimeFields, unit: Unit | None, found: LookedUp) -> None:
    lead, grid = timing.lead, found.grid
    if not unit or timing.is_total or lead.is_answered:
        return
    times = [time for cell in lead.first_cells if (time := figure_in(cell, Numbers())) and time > 0]
    is_elapsed = unit is Unit.S and re.search("elapsed|duration|wall|total", lead.key)
    of_a_job = any(not WORDS["tables.jobs"].isdisjoint(grid.key(name).split("_")) for name in grid.names)
    is_long = grid.delimiter != ";" and times and median(times) * unit.scale >= _LONGEST_KERNEL_NS
    if is_long or (is_elapsed and of_a_job):
        found.ask_of(lead.name, "may be the duration of a job: time if it is a kernel's, else metric")


def verdicts_about(
    timing: TimeFields, timings: Sequence[TimeFields], fields: Sequence[TableField], found: LookedUp
) -> list[str]:
    """Of these verdicts or errors, those that are about a timing. Asks where that decides a run's status."""
    names = {each.implementation.lower() for each in timings} - {""}
    candidates = {each.implementation.lower() for each in timings if not each.is_baseline}
    own, about = timing.implementation.lower(), []
    for each in fields:
        # `triton_ok` judges Triton alone, while `torch_allclose` only names the reference.
        whose = each.called.lower() or next(
            (
                name
                for name in sorted(names, key=len, reverse=True)
                if each.key.startswith(f"{each.grid.key(name)}_")
            ),
            "",
        )
        if whose and whose not in candidates and verdict_words.judges_output(each.key) and not each.called:
            whose = ""
        if each.called and whose not in names:
            found.ask_of(each.name, f"{each.called} is none of {', '.join(sorted(names))}")
        elif not whose and len(candidates) > 1 and not each.is_answered and _has_failures(each):
            choices = " or ".join(f"{each.role}:{name}" for name in sorted(candidates) if name)
            found.ask_of(each.name, f"about which times? {choices}, or {each.role} for all")
        if whose == own if whose else not (timing.is_baseline and candidates):
            about.append(each.name)
    return about


def _has_failures(verdict: TableField) -> bool:
    if verdict.role == "error":
        return bool(verdict.cells) and not verdict.is_numeric
    return not verdict_words.all_pass(verdict.key, verdict.cells)
