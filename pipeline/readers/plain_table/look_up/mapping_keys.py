"""Writes a table's mappings, once each of its fields has a role."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.look_up import vocabulary
from pipeline.readers.plain_table.look_up.fields import (
    IGNORE,
    OF_KERNELBENCH,
    SAMPLE_TIME,
    Fields,
    TableField,
)
from pipeline.readers.plain_table.look_up.naming import implementation_of_row, naming_keys
from pipeline.readers.plain_table.look_up.questions import LookedUp, OpenQuestion
from pipeline.readers.plain_table.look_up.timings import TimeFields, time_keys, verdicts_about
from pipeline.readers.plain_table.look_up.verdict_words import judges_compiling
from pipeline.readers.plain_table.mapping import BARE, BASELINES, MAX_DETAILS, Keys
from pipeline.records.resource import token
from pipeline.records.units import Unit


def mappings_of(
    fields: Fields, timings: Sequence[TimeFields], found: LookedUp, unit: str | None, default_unit: str | None
) -> list[Keys]:
    """One for each problem or size that a column of times is of.

    `unit` is a mapping's, `default_unit` the setting.
    """
    row = _row_keys(fields, timings, found)
    if not timings:
        return [row | {"timing": _rates_alone(row, found)}]
    by_work: dict[tuple[str, tuple[str, str] | None], list[Keys]] = {}
    for timing in timings:
        keys = _whose(timing, timings, fields, row.get("problem"))
        for key, role in (("passed", "verdict"), ("error", "error")):
            about = verdicts_about(timing, timings, _in_order_of_judging(fields.having(role)), found)
            if len(about) != len(fields.having(role)) * ("role" not in keys):
                keys[key] = about
        unit_field = next(iter(fields.having("unit")), None)
        keys |= time_keys(timing, unit_field, Unit.parse(unit or default_unit or ""), found)
        if unit and not vocabulary.unit_in_name(timing.lead.name):
            keys.setdefault("unit", unit)
        if timing.count:
            keys["calls" if timing.is_total else "samples"] = timing.count.name
        if (
            statistic := found.answers.settings.get("statistic", "total")
        ) != "total" and BARE in timing.fields:
            keys["statistic"] = statistic
        if timing.lead.role == SAMPLE_TIME:
            keys["statistic"] = "sample"
        by_work.setdefault((timing.problem, timing.size), []).append(keys)
    mappings = []
    for (problem, size), own in by_work.items():
        keys = row | ({"problem": {"text": problem}} if problem else {}) | {"timing": own}
        if size:
            given = row["parameters"]
            named = given if isinstance(given, dict) else {found.grid.key(name): name for name in given}
            keys["parameters"] = named | {size[0]: {"text": size[1]}}
        mappings.append(keys)
    return mappings


def _row_keys(fields: Fields, timings: Sequence[TimeFields], found: LookedUp) -> Keys:
    # Nothing says which of several implementations a rate is of.
    has_one_owner = len({each.implementation for each in timings}) < 2 or any(each.is_own for each in timings)
    units = {
        each.name: rate.value if has_one_owner and (rate := vocabulary.rate_of(each.key)) else ""
        for each in fields.having("metric")
    }
    details = fields.names("detail")
    named = {
        **naming_keys(fields, timings, found),
        **{
            role: fields.names(role)
            for role in ("precision", "gpu", "timer", "sample", "error", *OF_KERNELBENCH)
        },
        "observed_at": [
            each.name for each in sorted(fields.having("date"), key=lambda each: each.key == BARE)
        ],
        "notes": fields.names("note"),
        "passed": [each.name for each in _in_order_of_judging(fields.having("verdict"))],
    }
    kept_out = {
        "details": details[:MAX_DETAILS],
        "ignore": [name for name in fields.names(IGNORE) if "@" not in name] + details[MAX_DETAILS:],
    }
    return {
        **found.locating,
        **{key: _single(value) for key, value in named.items() if value},
        "parameters": _parameters(fields.having("parameter")),
        "labels": {_label_name(each): each.name for each in fields.having("label")},
        "metrics": units if any(units.values()) else list(units),
        **{key: value for key, value in kept_out.items() if value},
    }


def _parameters(fields: list[TableField]) -> list[str] | dict[str, str]:
    """A list, unless one is renamed, or two would have one name, as `@key` and `^.@key` would."""
    renamed: dict[str, str] = {}
    for number, each in enumerate(fields, 1):
        name = _in_ascii(each.called or each.key)
        renamed[f"{name}_{number}" if name in renamed else name] = each.name
    return list(renamed.values()) if list(renamed) == [each.key for each in fields] else renamed


def _in_ascii(name: str) -> str:
    """A record's names have only ASCII letters, so any other is spelled out: `δn` becomes `delta_n`."""
    letters = (each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    spelled = (
        each if each.isascii() else f"_{unicodedata.name(each, '').split(' ')[-1]}_" for each in letters
    )
    return name if name.isascii() else column_key("".join(spelled))


def _whose(timing: TimeFields, timings: Sequence[TimeFields], fields: Fields, problem: Any) -> Keys:
    """A timing's `part`, `implementation` and `role`."""
    keys: Keys = {"part": timing.part} if timing.part else {}
    if not (name := timing.implementation):
        return keys
    has_own_time, is_kernelbench = any(each.is_own for each in timings), bool(fields.having("problem_id"))
    if is_kernelbench and timing.is_baseline and BASELINES.issuperset(name.lower().split("_")):
        name = "torch"
    is_beside = timing.is_baseline or has_own_time  # the row's implementation is another one
    of_row = [] if is_beside else [each for each in implementation_of_row(fields) if each != problem]
    keys["implementation"] = _single([*of_row, {"text": name}])
    if timing.is_baseline and (token(name) not in BASELINES or has_own_time or is_kernelbench):
        keys["role"] = "baseline"
    elif is_beside and not timing.is_baseline:
        keys["metrics"] = []
    return keys


def _rates_alone(row: Keys, found: LookedUp) -> list[Keys]:
    """Runs with no latency, for a table that has only rates."""
    if isinstance(row["metrics"], dict):
        return [{"metrics": dict(sorted(row.pop("metrics").items(), key=lambda item: not item[1]))}]
    which = f"table {found.locating['table']}" if "table" in found.locating else "it"
    doubt = (
        f"{which} has no column of times, such as mean_ms. Say which one holds them, and in what unit, "
        "as in --column took=time --set unit=ms."
    )
    found.questions.append(OpenQuestion("time", doubt, reason="malformed"))
    return []


def _in_order_of_judging(verdicts: list[TableField]) -> list[TableField]:
    """The first that fails gives the status."""
    return sorted(
        verdicts, key=lambda each: (not judges_compiling(each.key), vocabulary.precedence(each.key))
    )


def _label_name(field: TableField) -> str:
    if field.is_answered or field.key.startswith("label_"):
        return token(field.called or field.key.removeprefix("label_"))[:40]
    return next((name for name in ("branch", "model") if field.key.endswith(name)), "commit")


def _single(value: list[Any]) -> Any:
    return value[0] if len(value) == 1 else value
