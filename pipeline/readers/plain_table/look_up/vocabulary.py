"""What a column's name means. vocabulary.toml has the names and words."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

from pipeline.readers.parsing.delimited import column_key
from pipeline.readers.plain_table.load.grid import flat_name
from pipeline.readers.plain_table.mapping import BARE, CENTRES
from pipeline.records.context import precision_name
from pipeline.records.units import Rate, Unit

DATA: dict[str, Any] = tomllib.loads(files(__package__).joinpath("vocabulary.toml").read_text("utf-8"))
WORDS = {
    f"{group}.{kind}": frozenset(text.split())
    for group in ("times", "counts", "verdicts", "json", "tables")
    for kind, text in DATA[group].items()
}
STATISTICS = {word: statistic for statistic, words in DATA["statistics"].items() for word in words.split()}
USUAL = frozenset(name for role in DATA["roles"].values() for name in role.get("usual", "").split())
RUN_STATISTICS = (*CENTRES, "minimum")  # any of these makes a run

_NAMES = [
    (name, role)
    for role, each in DATA["roles"].items()
    for name in f"{each.get('usual', '')} {each['names']}".split()
]
_ROLES: dict[str, str] = dict(_NAMES)
_PATTERNS: dict[str, re.Pattern[str]] = {
    role: re.compile("|".join(patterns))
    for role in DATA["roles"]
    if (patterns := [translate(name) for name, own in _NAMES if own == role and "*" in name])
}
# These say more than the usual names: beside `gpu_name`, `gpu` is an index.
_PRECISE = ("gpu_name", "gpu_model", "device_name", "observed_at", "timestamp", "datetime")
_ORDER = {name: place for place, name in enumerate(dict.fromkeys([*_PRECISE, *_ROLES]))}
_METRIC_WORDS = frozenset(DATA["roles"]["metric"]["words"].split())
_MEASURES, _MEASURED = (frozenset(DATA["roles"]["parameter"][key].split()) for key in ("measures", "of"))
_COUNTING = frozenset(("num", "n", "total", "max"))
_OPERATIONS = {name: first for first, names in DATA["operations"].items() for name in (first, *names.split())}
_ANY_OPERATION = "|".join(sorted(_OPERATIONS, key=len, reverse=True))
_OPERATION = re.compile(rf"_({_ANY_OPERATION})\d*(?=_)")
_WHOLE_OPERATION = re.compile(rf"_({_ANY_OPERATION})(?=_)")
_NUMBERED = re.compile(r"v\d\d?")
_IMPLEMENTATION = re.compile(
    f"_({'|'.join(sorted(WORDS['times.implementations'], key=len, reverse=True))}|v\\d\\d?)(?=_)"
)
_PHRASES = {"_per_batch": "", "_per_launch": "", "host_to_device": "h2d", "device_to_host": "d2h"}
_PHRASE = re.compile("|".join(_PHRASES))
_DATE = re.compile(r"(^|_)20\d\d_?\d\d_?\d\d([_t]\d\d_?\d\d(_?\d\d)?z?)?(_|$)")
_OTHER_STATISTIC = re.compile(r"[pq](\d\d?|99\d|100)|ci\d*|iqr|mad|sem|stderr|var|variance")
_RATE = re.compile(
    r"(/|\bper[ _]|_per_)\s*(s|sec|second|ms|us|ns)(?![a-z])|\b[kmgt]i?b_s\b|%|(\b|_)(pct|percent)(\b|_)"
)
_OTHER_METRIC = re.compile(r"(^|_)([kmgt]i?b_s|(max|mean)_(abs|rel))(_|$)")
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


class TimeName(NamedTuple):
    statistic: str  # BARE, a value of `STATISTICS`, or a word such as `p99`
    unit: Unit | None
    subject: str  # whose time it is: `triton` in `triton_mean_ms`. Empty for the row's own kernel


def words_of(name: str) -> list[str]:
    """`avgTimeMs` has three, and `cuBLAS` one."""
    pieces = re.split(r"[\W_]+", name)
    spaced = (
        each if each.lower() in WORDS["times.implementations"] else _CAMEL.sub("_", each) for each in pieces
    )
    return column_key("_".join(spaced)).split("_")


@lru_cache(maxsize=4096)
def role_of(name: str) -> str | None:
    """A role of vocabulary.toml, or `time`. None for a name that is not in the vocabulary."""
    words = words_of(name)
    if role := _ROLES.get(column_key(name)) or _ROLES.get(key := "_".join(words)):
        return role
    if _is_metric(name, words):
        return "metric"
    if time_name(name):
        return BARE
    if _is_parameter(words):
        return "parameter"
    return next((role for role, pattern in _PATTERNS.items() if pattern.match(key)), None)


def precedence(name: str) -> int:
    """Orders the names of one role: the lowest keeps that role."""
    return _ORDER.get(column_key(name), len(_ORDER))


@lru_cache(maxsize=4096)
def time_name(name: str) -> TimeName | None:
    """None unless it has a unit of time, a word for time, or a statistic alone."""
    words = _PHRASE.sub(lambda match: _PHRASES[match[0]], "_".join(words_of(name))).split("_")
    units = [unit for word in words if (unit := Unit.parse(word))]
    statistics = [STATISTICS.get(w, w) for w in words if w in STATISTICS or _OTHER_STATISTIC.fullmatch(w)]
    timed = not WORDS["times.time"].isdisjoint(words)
    silent = WORDS["times.time"] | WORDS["times.fillers"] | WORDS["times.own"] | STATISTICS.keys()
    subject = "_".join(
        word for word in words if not (Unit.parse(word) or word in silent or _OTHER_STATISTIC.fullmatch(word))
    )
    if "cuda" in words and subject and not WORDS["times.parts"].issuperset(subject.split("_")):
        subject = "_".join(word for word in words if word == "cuda" or word in subject.split("_"))
    if len(set(units)) > 1 or _RATE.search(_CAMEL.sub("_", name).lower()):
        return None
    # `S` is a sequence length and `tok_s` a rate, while `max_len` and `time_steps` are no times at all.
    ends_in_seconds = (
        len(words) > 1 and words[-1] == "s" and len(subject) > 1 and WORDS["times.rates"].isdisjoint(words)
    )
    if "s" in words and not (timed or ends_in_seconds or (statistics and not subject) or words == ["t", "s"]):
        return None
    is_a_count = (
        not timed and not WORDS["times.counted"].isdisjoint(words) and "per" not in words
    )  # `max_iter`
    is_named = (timed or statistics) and not subject and not is_a_count
    if not (units or is_named or (timed and statistics) or words[-1] in WORDS["times.time"]):
        return None
    statistic = "std" if "std" in statistics else "_".join(dict.fromkeys(statistics)) or BARE
    return TimeName(statistic, units[0] if units else None, subject)


def unit_in_name(field: str) -> Unit | None:
    return named.unit if (named := time_name(flat_name(field))) else None


def rate_of(key: str) -> Rate | None:
    return Rate.parse(key.removeprefix("throughput_").removeprefix("bandwidth_"))


def is_implementation(key: str) -> bool:
    """Whether it is made of the names of well-known implementations, as `cublas_fp16` and `tiled_32` are."""
    rest, count = _IMPLEMENTATION.subn("_", f"_{key}_")
    return count > 0 and all(word.isdigit() or is_precision(word) for word in filter(None, rest.split("_")))


def mentions_an_implementation(name: str) -> bool:
    return any(word in WORDS["times.libraries"] or _NUMBERED.fullmatch(word) for word in words_of(name))


def without_implementation(name: str) -> str:
    """`sgemm` of `02_sgemm_tiled_32`."""
    words = _IMPLEMENTATION.sub("_", f"_{'_'.join(words_of(name))}_").split("_")
    return "_".join(word for word in words if word and not (word.isdigit() and len(word) < 3))


def is_precision(name: str) -> bool:
    return precision_name(name) in WORDS["tables.precisions"]


def operations_in(name: str) -> frozenset[str]:
    """The operations that a name mentions, each by its first name: `matmul` and `sgemm2` are `gemm`."""
    key = f"_{'_'.join(words_of(name))}_"
    matches = list(_OPERATION.finditer(key))
    is_numbered = bool(matches) and matches[0][0] != f"_{matches[0][1]}"  # the rest of `reduce3_add` says how
    return frozenset(_OPERATIONS[match[1]] for match in matches[: 1 if is_numbered else None])


def passes_in(name: str) -> frozenset[str]:
    return WORDS["tables.passes"].intersection(words_of(name))


def problem_named_by(name: str) -> str | None:
    """The name as a key, if it has only an operation and words of the work: `fp8_gemm`, not `gemm_v2`."""
    key = column_key(name)
    rest, count = _WHOLE_OPERATION.subn("_", f"_{key}_")
    of_the_work = WORDS["tables.work_words"] | WORDS["tables.passes"] | WORDS["tables.precisions"]
    return key if count and of_the_work.issuperset(filter(None, rest.split("_"))) else None


def problem_of_file(stem: str) -> str | None:
    """`softmax_results_2026-03-05` names softmax, while `softmax_v2` and `run3` name none."""
    words = _DATE.sub("_", column_key(stem)).split("_")
    return problem_named_by("_".join(word for word in words if word not in WORDS["tables.file_words"]))


def problem_of_path(stem: str, folders: Sequence[str]) -> str | None:
    """Of the nearest name that says anything: `02_softmax/results/README.md` names softmax."""
    for name in (stem, *(re.sub(r"^\d\d?[_-]", "", folder) for folder in folders)):
        if not WORDS["tables.file_words"].issuperset(column_key(name).split("_")):
            return problem_of_file(name)
    return None


def may_name_a_problem(key: str) -> bool:
    """Whether a field of this name is the problem, if all its cells are operations."""
    return key in WORDS["tables.kinds"]


def names_a_verdict(words: Iterable[str]) -> bool:
    """`is_correct` and `num_errors` do. `two_pass` and `num_valid` do not."""
    rest, bad = set(words) - WORDS["verdicts.neutral"], WORDS["verdicts.bad"]
    counts_failures = not rest.isdisjoint(bad) and rest <= bad | WORDS["verdicts.counting"]
    return bool(rest) and (rest <= WORDS["verdicts.good"] or counts_failures)


def times_among(names: Iterable[str]) -> list[TimeName]:
    """The times among these names that could make a run."""
    named = (time_name(name) for name in names if role_of(name) == BARE)
    return [
        each
        for each in named
        if each
        and each.statistic in RUN_STATISTICS
        and (is_implementation(each.subject) or WORDS["times.no_run"].isdisjoint(each.subject.split("_")))
    ]


def show_kernel_timings(names: list[str]) -> bool:
    """Whether these are the fields of kernel timings. Logs and training curves have times too."""
    times, roles = times_among(names), {column_key(name): role_of(name) for name in names}
    naming = [
        key for key, role in roles.items() if role in ("problem", "kernel", "implementation", "problem_id")
    ]
    if not WORDS["tables.everyday"].issuperset(naming):
        return bool(times)
    times = [each for each in times if each.unit or "unit" in roles.values()]
    others = [key for key, role in roles.items() if role in (None, "parameter")]
    if not times or any(word in WORDS["tables.other_work"] for key in others for word in key.split("_")):
        return False
    if "parameter" in roles.values() or any("flop" in key for key in roles):
        return True
    is_summary = any(each.statistic != BARE for each in times)
    is_plain = not others and not any("duration" in key for key in roles)
    return bool(naming) and ("gpu" in roles.values() or is_summary or is_plain)


def _is_parameter(words: list[str]) -> bool:
    """A lone `num` may count anything, and `tokens_total` is a figure that was summed up."""
    is_vague = _COUNTING.issuperset(words) or words[-1] in ("total", "max")
    return not is_vague and not _MEASURES.isdisjoint(words) and (_MEASURES | _MEASURED).issuperset(words)


def _is_metric(name: str, words: list[str]) -> bool:
    """A name with a unit of time, such as `mem_copy_ms`, is no metric whatever its other words."""
    if _RATE.search(_CAMEL.sub("_", name).lower()) or _OTHER_METRIC.search(column_key(name)):
        return True
    return not _METRIC_WORDS.isdisjoint([*words, *column_key(name).split("_")]) and not unit_in_name(name)
