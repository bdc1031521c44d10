"""Fills in what entries leave out from their inputs' contexts, and gives each measurement its key.

Stores hold these keys, so the text that is hashed into them must never change.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import orjson
import polars as pl

from pipeline.records import hardware
from pipeline.records.context import RECORDED, Context
from pipeline.records.entries import LABELS, Entries, encoded, labels_row
from pipeline.records.frames import by_row, from_tuples, sha256_of
from pipeline.records.json_columns import members_of
from pipeline.records.nanoseconds import with_nanoseconds
from pipeline.records.observation import BUILT_IN, Environment, Flag, Labels, Protocol
from pipeline.records.resource import cut

_KEY_LENGTH = 32
_OF_CODE = ("commit", "branch")
_is_published = pl.col("published").is_not_null()
_OF_AN_INPUT = dict.fromkeys(
    ("source", "collection", "benchmark", "input_time", "stated_time", "written_at", "batch"), pl.String
)
_OF_CONDITIONS = {
    **dict.fromkeys(("protocol", "environment", "gpu", "stated_gpu", "timer", "cache"), pl.String),
    "significant_digits": pl.Int64,
    **dict.fromkeys(("workload_precision", "flags"), pl.String),
}


class InputContext(NamedTuple):
    """What is known of one input from outside its entries."""

    format: str
    name: str
    context: Context
    warn: Callable[[str], None]  # is called when an entry overrides a setting
    written_at: str | None = None
    dated_once: bool = False  # see `Input`


def identify(entries: Entries, counts: Sequence[int], inputs: Sequence[InputContext]) -> pl.DataFrame:
    """Converts times to nanoseconds, fills in defaults, and adds `external_id` and `measurement_key`.

    It also adds `subject`, a hash of what was measured, and `is_dated`. The first `counts[0]` entries are of
    `inputs[0]`, and so on. What an entry states wins over its input's context.
    """
    owners = pl.int_range(len(inputs), dtype=pl.UInt32, eager=True).repeat_by(
        pl.Series(counts, dtype=pl.UInt32)
    )
    owner = owners.explode(empty_as_null=False).alias("input")
    frame = with_nanoseconds(entries).hstack(from_tuples(list(map(_input_row, inputs)), _OF_AN_INPUT)[owner])
    stating = _with_conditions(frame.with_columns(owner), inputs)
    frame = _with_labels(stating, inputs)
    is_once = pl.Series([each.dated_once for each in inputs])[owner] & stating["observed_at"].is_not_null()
    of_code = [pl.when(is_once).then(stating[key]).otherwise(key).alias(key) for key in _OF_CODE]
    published = pl.col("published").struct
    # The key holds what the entry and the user state, but no assumption: those change as a file grows.
    frame = frame.with_columns(
        is_dated=pl.col("observed_at").is_not_null(),
        version=pl.coalesce("version", "observed_at", "stated_time"),
        observed_at=pl.coalesce("observed_at", "input_time"),
        recorded_at=pl.coalesce("recorded_at", "observed_at", "written_at"),
        precision=pl.when(_is_published)
        .then("precision")
        .otherwise(pl.coalesce("precision", "workload_precision")),
        source=pl.coalesce(published.field("source"), "source"),
        external_id=pl.when(_is_published)
        .then(published.field("external_id"))
        .otherwise(pl.concat_str("collection", "key", separator="/")),
    )
    stated = [pl.col(name).fill_null("None") for name in ("stated_gpu", "workload_precision", "version")]
    named, conditions = ["external_id", "implementation"], [*stated, *_label_texts(frame)]
    figures = members_of(pl.col("figures")).fill_null("")
    place = pl.concat_str("batch", "position", separator="\0")  # null unless a recorder wrote it
    keys = frame.with_columns(of_code).select(
        subject=pl.concat_str(*named, *conditions, separator="\0", ignore_nulls=True).hash(),
        identity=pl.when(_is_published)
        .then(published.field("run").struct.field("digest"))
        .otherwise(
            pl.concat_str(*named, "status", *conditions, figures, place, separator="\0", ignore_nulls=True)
        ),
    )
    key = _key_of(keys["identity"])
    repeat = pl.when(pl.col("batch").is_not_null()).then(key).otherwise(pl.lit(""))
    return frame.with_columns(keys["subject"], measurement_key=key, repeat=repeat).drop(
        "key", "written_at", "input_time", "stated_time", "stated_gpu", "version", "batch"
    )


def repeat_keys(keys: pl.Series, numbers: pl.Series, *, within_file: bool = False) -> pl.Series:
    """The key of the nth repeat of each measurement, where n is in `numbers`. For 0 it is the key itself."""
    if not len(rows := (numbers > 0).arg_true()):
        return keys
    texts = keys.gather(rows) + "\0" + numbers.gather(rows).cast(pl.String) + f"\0{within_file}"
    return keys.clone().scatter(rows, _key_of(texts))


def with_repeats(identified: pl.DataFrame, numbers: pl.Series, *, within_file: bool = False) -> pl.DataFrame:
    """Gives each repeat its own key, which also goes into its manifest so that its digest differs."""
    keys = repeat_keys(identified["measurement_key"], numbers, within_file=within_file)
    return identified.with_columns(
        measurement_key=keys, repeat=pl.when(numbers > 0).then(keys).otherwise("repeat")
    )


def _key_of(identities: pl.Series) -> pl.Series:
    return sha256_of(identities).str.head(_KEY_LENGTH)


def _input_row(source: InputContext) -> tuple[str | None, ...]:
    context = source.context
    benchmark = cut(context.facts.get("benchmark") or f"{context.collection}/{source.name}", 200)
    stated_time = None if context.time_assumed else context.observed_at
    return (
        source.format,
        str(context.collection),
        benchmark,
        context.observed_at,
        stated_time,
        source.written_at,
        context.facts.get(RECORDED),
    )


def _with_conditions(frame: pl.DataFrame, inputs: Sequence[InputContext]) -> pl.DataFrame:
    def fill(owner: int, protocol: str | None, *stated: Any) -> tuple[Any, ...]:
        return _conditions(inputs[owner], protocol, *stated) if protocol else (None,) * len(_OF_CONDITIONS)

    stated = frame.select(
        "input",
        pl.when(pl.col("reject").is_null()).then("protocol"),
        *("environment", "workload_precision", "level", "flags"),
        is_dated=pl.col("observed_at").is_not_null(),
        has_inputs=pl.col("inputs").is_not_null(),
        is_published=_is_published,
    )
    return frame.with_columns(by_row(stated, fill, **_OF_CONDITIONS))


def _conditions(
    source: InputContext,
    protocol_text: str,
    environment_text: str,
    precision: str | None,
    level: str | None,
    flags: str | None,
    is_dated: bool,
    has_inputs: bool,
    is_published: bool,
) -> tuple[Any, ...]:
    protocol, environment = decoded(protocol_text, Protocol), decoded(environment_text, Environment)
    own_flags = set((flags or "").split())
    if not is_published:
        context = source.context
        differing = {
            "gpu": environment.gpu and context.gpu and not hardware.same_gpu(context.gpu, environment.gpu),
            "timer": protocol.timer != context.timer,
            "level": level != context.level,
            "precision": precision != context.precision,
            "observed_at": is_dated and not context.time_assumed,
        }
        stated = environment.gpu, protocol.timer, level, precision, "their own time"
        for (key, differs), value in zip(differing.items(), stated, strict=True):
            if differs and value and (given := getattr(context, key)):
                source.warn(f"{key}={given} is not applied to entries that state {value}.")
        if context.gpu and environment.gpu is None:
            environment_text = encoded(environment := replace(environment, gpu=context.gpu))
        if context.timer and protocol.timer is None:
            protocol_text = encoded(protocol := replace(protocol, timer=context.timer))
        precision = precision or context.precision
        doubts = {
            Flag.HARDWARE_UNKNOWN: environment.gpu is None,
            Flag.TIME_ASSUMED: not is_dated and context.time_assumed,
            Flag.PROBLEM_UNKNOWN: level is not None and not has_inputs,
        }
        own_flags |= {flag.value for flag, holds in doubts.items() if holds}
    stated_gpu = None if Flag.HARDWARE_ASSUMED in own_flags else environment.gpu
    return (
        *(protocol_text, environment_text, environment.gpu, stated_gpu),
        *(protocol.timer, protocol.cache, protocol.digits, precision, " ".join(sorted(own_flags))),
    )


@lru_cache(maxsize=1024)
def decoded(text: str, kind: type) -> Any:
    """The Protocol or Environment in a cell of `Entries`."""
    return kind(**msgspec.json.decode(text))


def _with_labels(frame: pl.DataFrame, inputs: Sequence[InputContext]) -> pl.DataFrame:
    if not any(source.context.labels for source in inputs):
        return frame
    given = from_tuples([labels_row(Labels.from_settings(each.context.labels)) for each in inputs], LABELS)
    takes_them = frame.select(~_is_published & pl.col("reject").is_null()).to_series()
    given = given[frame["input"]].select(pl.when(takes_them).then(pl.all()))

    def overruled(owner: int, key: str) -> None:
        value = inputs[owner].context.labels[key]
        inputs[owner].warn(f"{key}={value} is not applied to entries that state their own.")

    def merged(owner: int, own: str | None, outer: str | None) -> tuple[str | None]:
        if not (own and outer):
            return (own or outer,)
        stated, said = orjson.loads(own), orjson.loads(outer)
        for key in (key for key in said if stated.get(key, said[key]) != said[key]):
            overruled(owner, key)
        return (orjson.dumps(said | stated, option=orjson.OPT_SORT_KEYS).decode(),)

    for key in BUILT_IN:
        for owner in frame["input"].filter(frame[key] != given[key]).unique():
            overruled(owner, key)
    named = by_row(frame.select("input", "labels", outer=given["labels"]), merged, labels=pl.String)
    return frame.with_columns(*(pl.coalesce(key, given[key]) for key in BUILT_IN), *named)


def _label_texts(frame: pl.DataFrame) -> list[pl.Expr]:
    """`commit=3f2a9c1` and so on, as far as any entry has them."""
    texts = [f"{key}=" + pl.col(key) for key in BUILT_IN if frame[key].count()]
    if frame["labels"].count():
        entry = pl.element().struct
        pairs = pl.col("labels").str.json_decode(pl.Map(pl.String, pl.String)).map.entries()
        texts.append(pairs.list.eval(entry.field("key") + "=" + entry.field("value")).list.join("\0"))
    return texts
