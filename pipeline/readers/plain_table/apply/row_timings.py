"""Each timing of a mapping, with the keys that it inherits from the mapping filled in."""

from dataclasses import dataclass
from functools import cached_property

from pipeline.readers.file import InputFile
from pipeline.readers.plain_table.cells import VerdictField
from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.mapping import (
    BARE,
    CENTRES,
    FieldFacts,
    FieldOrText,
    FileMapping,
    TimingMapping,
    fields_of,
    units_of,
    values_of,
)
from pipeline.records.resource import token
from pipeline.records.units import Unit


@dataclass(eq=False)
class RowTiming:
    number: int  # its place among the mapping's timings
    keys: TimingMapping
    name: str  # for messages. Empty if the mapping has no other timing
    implementation: list[FieldOrText]
    times: dict[str, tuple[FieldOrText, Unit | None]]  # by statistic, the centres first
    unit_field: str | None
    statistic: str | None  # what a bare time is said to be
    verdicts: list[tuple[str, VerdictField]]
    errors: list[str]
    metrics: dict[str, str]  # the unit of each field
    figure_keys: dict[str, str]  # each metric's name among the run's figures

    @property
    def time_fields(self) -> list[str]:
        return [str(value.field) for value, _ in self.times.values()]

    @property
    def may_be_samples(self) -> bool:
        return BARE in self.times and self.statistic in (None, "sample", "total")

    @cached_property
    def shape(self) -> str:
        """Timings of one shape differ only in their fields and texts, and so can be read together."""
        counts = [len(each) for each in (self.verdicts, self.errors, self.metrics)]
        fixed = [bool(value.text) for value in self.implementation]
        return repr(
            [list(self.times), self.statistic, self.keys.optional, bool(self.keys.calls), counts, fixed]
        )


def row_timings(mapping: FileMapping, facts: FieldFacts, grid: Grid, file: InputFile) -> list[RowTiming]:
    order = {name: index for index, name in enumerate(grid.names)}
    has_candidate = any(timing.role != "baseline" for timing in mapping.timing)
    every: list[RowTiming] = []
    for timing in mapping.timing:
        # A row's verdict, error and metrics speak of its kernel, and not of the baseline beside it.
        inherited = timing if timing.role == "baseline" and has_candidate else mapping
        passed = fields_of(inherited.passed if timing.passed is None else timing.passed)
        metrics = units_of(inherited.metrics if timing.metrics is None else timing.metrics)
        metrics = dict(sorted(metrics.items(), key=lambda item: order.get(item[0], len(order))))
        times = sorted(
            timing.times().items(),
            key=lambda item: (item[0] not in CENTRES, order.get(str(item[1].field), 0)),
        )
        implementation = values_of(
            mapping.implementation if timing.implementation is None else timing.implementation
        )
        own = [value.text for value in implementation if value.text] + [timing.part, timing.family]
        filled = RowTiming(
            len(every),
            timing,
            "_".join(filter(None, own)) if len(mapping.timing) > 1 else "",
            implementation,
            {statistic: (value, _unit(value, timing, facts, file)) for statistic, value in times},
            timing.unit.field if isinstance(timing.unit, FieldOrText) else None,
            timing.statistic or file.context.statistic,
            [(name, facts.verdicts[name]) for name in passed],
            fields_of(inherited.error if timing.error is None else timing.error),
            metrics,
            {name: token(grid.key(name)) for name in metrics},
        )
        every.append(filled)
    stated = {unit for timing in every for _, unit in timing.times.values()}
    if file.context.unit and stated and None not in stated and stated != {file.context.unit}:
        file.warn(f"unit={file.context.unit} is not applied to columns that state their own.")
    return every


def _unit(time: FieldOrText, timing: TimingMapping, facts: FieldFacts, file: InputFile) -> Unit | None:
    named = Unit.parse(facts.units.get(str(time.field), ""))
    given = Unit.parse(
        time.unit or (timing.unit.text if isinstance(timing.unit, FieldOrText) else timing.unit) or ""
    )
    if given and named and given is not named:
        file.warn(f'the mapping reads "{time.field}" in {given}, though its name says {named}.')
    return given or named
