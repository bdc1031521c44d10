"""Short names that tell rows apart, and names on the two sides that are nearly the same."""

from difflib import get_close_matches

import orjson
import polars as pl

from pipeline.questions.runs import with_labels
from pipeline.render.wording import MAKER

# What tells apart the rows of one problem, in the order in which it is tried.
DETAILS = ("implementation", "sample_id", "types", "gpu", "family", "cache", "timer", "launch", "scope")
_OF_THE_KERNEL = ("implementation", "sample_id", "types", "gpu")
_LONG_LABEL = 40
_MOST_NAMES_SEARCHED = 200
_ALIKE = 0.85


def names_of(runs: pl.DataFrame, *, whole: bool = True, units: pl.Series | None = None) -> pl.Series:
    """Each run's label, with as many details as it takes to tell these runs apart.

    Unless `whole`, a long label drops the parameters that all runs of its problem share, and a GPU drops its
    maker. Runs that are shown with different `units` are not also told apart by their method.
    """
    runs = with_labels(runs)
    name, with_unit = pl.col("name"), pl.struct("name", "units")
    marks = {
        "gpu": pl.col("gpu") if whole else pl.col("gpu").str.replace(MAKER, ""),
        "sample_id": "#" + pl.col("sample_id").cast(pl.String),
        "version": "version " + pl.col("problem_digest").str.slice(len("sha256:"), 6),
        "occurrence": pl.when(with_unit.is_duplicated()).then(pl.format("row {}", pl.col("occurrence") + 1)),
    }
    named = runs.with_columns(name=runs["label"] if whole else _brief_labels(runs), units=units)
    for detail in (*DETAILS, "version", "occurrence"):
        distinct = (name if detail in _OF_THE_KERNEL else with_unit).n_unique()
        if (before := named.select(distinct).item()) == named.height:
            break
        longer = named.with_columns(
            name=pl.concat_str(name, marks.get(detail, pl.col(detail)), separator=" · ", ignore_nulls=True)
        )
        named = longer if longer.select(distinct).item() > before else named
    return named["name"]


def near_names(only_a: pl.DataFrame, only_b: pl.DataFrame) -> list[tuple[str, str]]:
    """Pairs of similar names, one only in A and one only in B, that may be a renamed problem or kernel."""
    found: dict[tuple[str, str], None] = {}
    for column in ("problem", "implementation"):
        olds, news = (set(runs[column].drop_nulls()) for runs in (only_a, only_b))
        olds, news = olds - news, news - olds
        by_letters = {_letters(name): name for name in sorted(news)}
        search = max(len(olds), len(news)) <= _MOST_NAMES_SEARCHED
        for old in sorted(olds):
            letters = _letters(old)
            close = (
                [letters]
                if letters in by_letters or not search
                else get_close_matches(letters, by_letters, 1, _ALIKE)
            )
            found |= {(old, by_letters[each]): None for each in close if each in by_letters}
    return list(found)


def differing_parameters(only_a: pl.DataFrame, only_b: pl.DataFrame) -> list[str]:
    """The parameters that are the only difference between an unpaired run of A and one of B."""
    shared = set(only_a["problem"].drop_nulls()) & set(only_b["problem"].drop_nulls())
    olds, news = (
        [
            (problem, {(name, str(value)) for name, value in orjson.loads(text or "{}").items()})
            for problem, text in runs.filter(pl.col("problem").is_in(shared))
            .select("problem", "parameters")
            .head(_MOST_NAMES_SEARCHED)
            .rows()
        ]
        for runs in (only_a, only_b)
    )
    differences = ({name for name, _ in old ^ new} for a, old in olds for b, new in news if a == b)
    return sorted({name for names in differences if len(names) == 1 for name in names})


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _brief_labels(runs: pl.DataFrame) -> pl.Series:
    is_long = (pl.col("label").str.len_chars() > _LONG_LABEL) & pl.col("level").is_null()
    if runs.filter(is_long).is_empty():
        return runs["label"]
    kinds = runs.drop_nulls(["problem", "parameters"]).select("problem", "parameters").unique()
    brief = []
    for (problem,), of_problem in kinds.group_by("problem"):
        sizes = {text: orjson.loads(text) for text in of_problem["parameters"]}
        first = next(iter(sizes.values()))
        shared = {name for name in first if all(each.get(name) == first[name] for each in sizes.values())}
        for text, values in sizes.items():
            own = (f"{name}={value}" for name, value in values.items() if name not in shared)
            brief.append((problem, text, " ".join([str(problem), *own])))
    table = pl.DataFrame(brief, dict.fromkeys(("problem", "parameters", "brief"), pl.String), orient="row")
    short = pl.concat_str("brief", "model=" + pl.col("model"), separator=" ", ignore_nulls=True)
    joined = runs.join(table, on=["problem", "parameters"], how="left", maintain_order="left")
    fits = is_long.any().over("problem") & pl.col("brief").is_not_null()
    return joined.select(pl.when(fits).then(short).otherwise("label")).to_series()
