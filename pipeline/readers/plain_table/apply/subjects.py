"""What each entry of a table timed: its problem, implementation, parameters, GPU and labels."""

from functools import partial

import numpy as np
import orjson
import polars as pl

from pipeline.errors import UsageError
from pipeline.readers.file import InputFile
from pipeline.readers.parsing.console import plain_name
from pipeline.readers.parsing.numbers import Numbers, is_missing
from pipeline.readers.parsing.parameters import Parameter, parameter_of, shortened
from pipeline.readers.plain_table import cells
from pipeline.readers.plain_table.apply.batch import Batch
from pipeline.readers.plain_table.apply.row_timings import RowTiming
from pipeline.readers.plain_table.load.grid import Grid
from pipeline.readers.plain_table.mapping import FieldFacts, FieldOrText, FileMapping, fields_of, values_of
from pipeline.records.context import parse_settings, precision_name
from pipeline.records.entries import LABELS, labels_row
from pipeline.records.frames import by_row, by_value
from pipeline.records.observation import Labels
from pipeline.records.privacy import without_private
from pipeline.records.resource import TITLE_LENGTH, cut, token

_NO_GPU_NAME = r"(?i)^(cuda|gpu|hip|xpu|mps|cpu)?[: ]?\d*$"
_SIZE = r"^(0|[1-9][0-9]{0,14})$"


class Subjects:
    """Entries with the same subject are of the same work."""

    def __init__(
        self,
        file: InputFile,
        mapping: FileMapping,
        facts: FieldFacts,
        grid: Grid,
        timings: list[RowTiming],
        numbers: Numbers,
    ) -> None:
        self._file, self._mapping, self._grid, self._numbers = file, mapping, grid, numbers
        given = mapping.parameters
        pairs = given.items() if isinstance(given, dict) else [(grid.key(name), name) for name in given]
        self._parameters = [(key, values_of(value)[0]) for key, value in pairs]
        self._metric_fields = {name for each in timings for name in each.metrics}
        self._facts = facts

    def of(self, batch: Batch) -> tuple[pl.DataFrame, list[Parameter]]:
        """Each entry's subject and parameters. Rejects summaries, and rows with no name or a bad label."""
        mapping = self._mapping
        parameters = [self._parameter(batch, key, value) for key, value in self._parameters]
        names = self._names(batch)
        batch.reject(names["problem"].is_null(), "malformed_entry", "it does not name its kernel")
        sums_up = pl.Series(np.isin(batch.rows, self._facts.summary_rows))
        batch.reject(sums_up, "summary_row", "it sums up other rows")
        gpu = _joined(batch, values_of(mapping.gpu))
        is_index = gpu.str.contains(_NO_GPU_NAME).fill_null(False)
        parameters = [
            Parameter(label, *(each if each is None else each.set(is_index, None) for each in values))
            if label == "device"
            else Parameter(label, *values)
            for label, *values in parameters
        ]
        parameters.append(Parameter("device", text=gpu.set(~is_index, None)))
        parameters.append(Parameter("part", text=batch.of_timing(lambda timing: timing.keys.part)))
        subjects = names.with_columns(
            *self._labels(batch),
            gpu=gpu.set(is_index, None),
            precision=by_value(
                _joined(batch, values_of(mapping.precision)), lambda text: text and precision_name(text)
            ),
            timer=by_value(_joined(batch, values_of(mapping.timer)), lambda text: text and token(text)),
        )
        if mapping.problem_id:
            numbers = ("level", "problem_id", "sample_id")
            stated = {key: _joined(batch, values_of(getattr(mapping, key))).fill_null("") for key in numbers}
            parts = self._implementation(batch)
            named = (
                pl.concat_str(parts, separator=" ", ignore_nulls=True).replace("", None)
                if parts
                else batch.nulls()
            )
            subjects = subjects.with_columns(**stated, named=named)
        return subjects, parameters

    def details(self, batch: Batch) -> pl.Series:
        """Each entry's details, as the members of a JSON object."""
        members = [
            by_value(batch.cells(name), partial(_detail, token(f"detail {self._grid.key(name)}")[:60]))
            for name in {
                token(self._grid.key(name))[:53]: name for name in fields_of(self._mapping.details)
            }.values()
        ]
        if not members:
            return batch.nulls()
        return pl.select(
            pl.concat_str(members, separator=",", ignore_nulls=True).replace("", None)
        ).to_series()

    def _implementation(self, batch: Batch) -> list[pl.Series]:
        values = batch.timings[0].implementation
        takes_none = len(values) == 1 and not self._file.context.implementation  # else it has another name
        return [
            _name(batch.text_of_timing(lambda timing, n=n: timing.implementation[n]), value, takes_none)  # type: ignore[misc]
            for n, value in enumerate(values)
        ]

    def _parameter(self, batch: Batch, key: str, value: FieldOrText) -> Parameter:
        texts = batch.text(value)
        # A field that is also a metric, such as `memory_format`, is a setting where it holds a word.
        is_metric, is_version = value.field in self._metric_fields, key in self._facts.versions

        def value_of(cell: str) -> str | float | None:
            if is_missing(cell) or (is_metric and not cells.is_label(cell)):
                return None
            return cell if is_version else cells.parameter_in(shortened(cell), self._numbers)

        is_size = texts.str.contains(_SIZE) & (not is_metric and not is_version)
        if is_size.all():
            return Parameter(key, texts.cast(pl.Int64), texts.clear(len(texts)))
        _, size, text = parameter_of(key, texts.set(is_size, None), value_of)
        return Parameter(key, texts.set(~is_size, None).cast(pl.Int64).fill_null(size), text)

    def _names(self, batch: Batch) -> pl.DataFrame:
        problem = values_of(self._mapping.problem)
        wanted, stem = self._file.context.implementation, self._file.stem

        def names(
            stated: str | None, kernel: str | None, *parts: str | None
        ) -> tuple[str | None, str | None]:
            implementation = [part for part in parts if part is not None]
            # A row with no operation may still name its kernel.
            if problem and not stated:
                if not (stated := kernel):
                    return None, None
                implementation = implementation[1:] if implementation[:1] == [stated] else implementation
            if wanted and implementation and wanted not in implementation:
                self._file.warn(f"implementation={wanted} is not applied to rows that state their own.")
            name = stated or stem
            return shortened(name), shortened(" ".join(implementation) or wanted or name)

        columns = [
            _joined(batch, problem),
            _joined(batch, values_of(self._facts.kernel)),
            *self._implementation(batch),
        ]
        return by_row(batch.frame(columns), names, problem=pl.String, implementation=pl.String)

    def _labels(self, batch: Batch) -> pl.DataFrame:
        settings = self._mapping.label_settings()

        def labels(*texts: str) -> tuple[str | None, ...]:
            given = {
                key: name
                for key, text in zip(settings, texts, strict=True)
                if not is_missing(name := plain_name(text))
            }
            try:
                return *labels_row(Labels.from_settings(parse_settings(given))), None
            except UsageError as error:
                return *[None] * len(LABELS), str(error)

        if not settings:
            return pl.DataFrame([batch.nulls(dtype).alias(name) for name, dtype in LABELS.items()])
        found = by_row(
            batch.frame([batch.text(value) for value in settings.values()]), labels, **LABELS, fault=pl.String
        )
        batch.reject(found["fault"].is_not_null(), "malformed_entry", found["fault"])
        return found.drop("fault")


def _detail(label: str, text: str) -> str | None:
    return (
        None
        if is_missing(text)
        else f'"{label}":{orjson.dumps(cut(without_private(text), TITLE_LENGTH)).decode()}'
    )


def _name(texts: pl.Series, value: FieldOrText, takes_none: bool = False) -> pl.Series:
    """With `takes_none`, `none` is a name, as for the variant that has no optimisation."""

    def name(text: str) -> str | None:
        is_stated = value.text or not is_missing(text) or (takes_none and text.lower() == "none")
        return plain_name(text) if is_stated else None

    return by_value(texts, name)


def _joined(batch: Batch, values: list[FieldOrText]) -> pl.Series:
    """The names that these values give, joined by spaces. Null where there is none."""
    names = [_name(batch.text(value), value) for value in values]
    if not names:
        return batch.nulls()
    return pl.select(pl.concat_str(names, separator=" ", ignore_nulls=True).replace("", None)).to_series()
