"""The text of each kind of manifest that the builder writes, from columns of identified entries.

Each function gives its frame's `metadata` and `spec` as JSON, and whatever later manifests need of it.
"""

from functools import cache

import polars as pl

from pipeline.records import resource
from pipeline.records.canonical import digest_bytes
from pipeline.records.frames import distinct, replaced_where, sha256_of
from pipeline.records.json_columns import (
    Template,
    cut,
    escaped,
    joined,
    joined_unless_null,
    json_object,
    members_of,
    quoted,
    quoted_as_is,
    slug,
)
from pipeline.records.observation import BUILT_IN
from pipeline.records.resource import NAME_LENGTH, TITLE_LENGTH

_EXPRESSION_LENGTH = 2000
_VARIABLE = '{"role":"variable","type":"integer"}'
_OPAQUE_INPUTS = '[{"name":"input","tensor":{"dtype":"unknown","shape":["unknown"]}}]'
_OUTPUTS = '[{"name":"out","tensor":{"dtype":"float","shape":["out"]}}]'
_NO_CLAIMS = '{"dtypes":[],"hardwareArchitectures":[]}'
_LATENCIES = {
    **{"maximum": "max_ns", "mean": "mean_ns", "median": "median_ns", "minimum": "min_ns"},
    **{"p05": "p05_ns", "p95": "p95_ns"},
}
col = pl.col


def _named(name: pl.Expr, title: pl.Expr) -> dict[str, Template]:
    return {"name": quoted(name.str.head(NAME_LENGTH)), "title": quoted(cut(title, TITLE_LENGTH))}


def _where(condition: pl.Expr, template: Template) -> pl.Expr:
    return pl.when(condition).then(joined(template))


def _source_refs() -> Template:
    return ['[{"url":', *quoted(col("module_url")), "}]"]


def _digest(name: str) -> Template:
    return quoted_as_is(col(f"{name}_digest"))


OPERATION_COLUMNS = (
    *("problem", "family", "axis_names", "parameters", "inputs", "workload_precision", "suite", "level"),
    *("problem_id", "problem_digest", "module", "module_url"),
)


def axis_names(axes: pl.Expr) -> pl.Expr:
    """The names in a JSON object of axes, as `"m","n"`."""
    return members_of(axes).str.replace_all(r":-?\d+", "")


def operations(frame: pl.DataFrame) -> pl.DataFrame:
    """The OperationSpec of each row, with `title`, `slug` and `manifest_name`."""
    problem, level = col("problem").replace("", None), col("level")
    number = col("problem_id").cast(pl.String).fill_null("None")
    stem = problem.fill_null("problem " + number).str.strip_suffix(".py")
    words = stem.str.replace(r"^\d+_", "").str.replace_all(r"[_\s\x1c-\x1f]+", " ").str.strip_chars(" ")
    own_slug = slug(problem.fill_null(number).str.strip_suffix(".py"))
    frame = frame.with_columns(
        title=pl.when(level.is_null()).then(stem).otherwise(words),
        slug=pl.concat_str(
            "l" + slug(level.str.strip_prefix("level")), own_slug, separator="-", ignore_nulls=True
        ),
        expression=_expression(
            pl.concat_str(level, problem.fill_null("problem " + number), separator="/", ignore_nulls=True)
        ),
    )
    is_long = frame["expression"].str.len_bytes() > _EXPRESSION_LENGTH // 2
    in_suite = col("suite").fill_null("None") + "-" + col("slug")
    frame = frame.with_columns(
        replaced_where(frame["expression"], is_long, _shortened),
        manifest_name=pl.when(level.is_null()).then("slug").otherwise(in_suite),
    )
    return frame.with_columns(**_operation_texts())


def _expression(name: pl.Expr) -> pl.Expr:
    """`semantics.expression`: the name and parameters. Null if the module and tensors already identify it."""
    precision = col("workload_precision")
    typed = col("inputs").str.contains('"dtype":"' + escaped(precision) + '"', literal=True).fill_null(False)
    # Of two members with one name the later counts, so this precision overrides a parameter.
    stated = pl.when(~typed).then(joined_unless_null(['"precision":', *quoted(precision)]))
    members = pl.concat_str(members_of(col("parameters")), stated, separator=",", ignore_nulls=True)
    pairs = ("{" + members + "}").str.json_decode(pl.Map(pl.String, pl.String)).map.entries()
    pair = pl.element().struct
    details = pairs.list.eval(
        (" " + pair.field("key") + "=" + pair.field("value")).sort_by(pair.field("key"))
    )
    is_plain = col("problem_digest").is_not_null() & col("inputs").is_not_null() & (members == "")
    return pl.when(~is_plain).then(name + details.list.join(""))


def _shortened(expression: str) -> str:
    if resource.cut(expression, _EXPRESSION_LENGTH) == expression:
        return expression
    return f"{resource.cut(expression, 900)} {digest_bytes(expression.encode())}"


@cache
def _operation_texts() -> dict[str, pl.Expr]:
    unknown = pl.when(col("inputs").is_null()).then(pl.lit('"unknown"'))
    names = pl.concat_str("axis_names", unknown, pl.lit('"out"'), separator=",", ignore_nulls=True)
    axes = names.str.split(",").list.unique().list.sort().list.join(f":{_VARIABLE},")
    uri = pl.coalesce("module_url", "urn:" + col("problem_digest"))
    artifact = json_object({"digest": _digest("problem"), "uri": quoted(uri)})
    semantics = {
        "determinism": '"unspecified"',
        "expression": quoted(col("expression")),
        "mutation": '"none"',
    }
    spec = {
        "axes": ["{", axes, f":{_VARIABLE}}}"],
        "family": quoted(col("family")),
        "inputs": col("inputs").fill_null(_OPAQUE_INPUTS),
        "outputs": _OUTPUTS,
        "reference": json_object({"artifact": artifact, "language": '"python"'}),
        "semantics": json_object(semantics, ["expression"]),
    }
    # Without an address, nothing else tells another store which problem this is.
    labels = {"level": quoted(col("level")), "problem": quoted(cut(col("problem"), 200))}
    metadata = {
        **_named(col("manifest_name"), col("title")),
        "sourceRefs": _source_refs(),
        "labels": _where(
            col("level").is_not_null() & col("module_url").is_null(), json_object(labels, ["problem"])
        ),
    }
    return {
        "metadata": joined(json_object(metadata, ["sourceRefs", "labels"], sort=False)),
        "spec": joined(json_object(spec, ["reference"])),
    }


CASE_COLUMNS = ("operation", "axes", "tensors", "scalars")


def cases(frame: pl.DataFrame) -> pl.DataFrame:
    """The `spec` of each WorkloadCase, and the `parameters` of `runs`. See also `with_case_metadata`."""
    frame = frame.with_columns(sorted_axes=members_of(col("axes")).str.split(",").list.sort().list.join(","))
    merged = pl.concat_str("sorted_axes", members_of(col("parameters")), separator=",", ignore_nulls=True)
    if frame["parameters"].count():
        merged = merged.str.extract_all(r'"[^"]*":(?:-?\d+|"(?:[^"\\]|\\.)*")').list.sort().list.join(",")
    return frame.with_columns(spec=_case_texts()["spec"], parameters=("{" + merged + "}").replace("{}", None))


def with_case_metadata(cases: pl.DataFrame) -> pl.DataFrame:
    return cases.with_columns(metadata=_case_texts()["metadata"])


@cache
def _case_texts() -> dict[str, pl.Expr]:
    sizes = members_of(col("axes")).str.replace_many(['":', '"', ","], ["=", "", ", "], leftmost=True)
    title = pl.concat_str("title", sizes, separator=" · ", ignore_nulls=True)
    spec = {
        "axes": ["{", col("sorted_axes"), "}"],
        "correctness": '{"comparator":"not_asserted"}',
        "operationSpecDigest": _digest("operation"),
        "scalars": col("scalars"),
        "tensors": col("tensors").fill_null("{}"),
    }
    return {
        "metadata": joined(json_object(_named(col("manifest_name") + "-case", title), sort=False)),
        "spec": joined(json_object(spec, ["scalars"])),
    }


def codes(frame: pl.DataFrame) -> pl.DataFrame:
    """What the revisions of one implementation have in common, whatever their operation."""
    name, torch_title = col("implementation"), col("torch_title")
    numbered = pl.concat_str(name, col("sample_id").cast(pl.String), separator=" #", ignore_nulls=True)
    return frame.with_columns(
        code_title=pl.coalesce(torch_title, numbered),
        code_slug=slug(pl.when(torch_title.is_null()).then(numbered).otherwise(name)),
    ).with_columns(**_code_texts())


@cache
def _code_texts() -> dict[str, pl.Expr]:
    title = col("code_title")
    named = {"role": "role", "implementation": "implementation", "mode": "mode", "model": "author"}
    labels = {label: quoted(cut(col(column), TITLE_LENGTH)) for label, column in named.items()}
    labels["sample_id"] = quoted_as_is(col("sample_id").cast(pl.String))
    symbol = pl.concat_str(title, "implementation_version", separator=" ", ignore_nulls=True)
    return {
        "title_json": joined(quoted(cut(title, TITLE_LENGTH))),
        "labels_json": joined(json_object(labels, ["mode", "model", "sample_id"], sort=False)),
        "callable_json": joined(
            json_object({"language": quoted(col("language")), "symbol": quoted(cut(symbol, 200))})
        ),
        "revision_json": joined(json_object({"version": quoted(col("collection"))})),
    }


def revisions(frame: pl.DataFrame) -> pl.DataFrame:
    """The ImplementationRevision of each row, which has the columns of `codes` and of an operation."""
    own = _own_revision_texts()
    if not frame["torch_title"].count():
        return frame.with_columns(**own)
    torch, is_own = _torch_revision_texts(), col("torch_title").is_null()
    return frame.with_columns(**{key: pl.when(is_own).then(own[key]).otherwise(torch[key]) for key in own})


def _revision_name() -> Template:
    return quoted((col("manifest_name") + "-" + col("code_slug")).str.head(NAME_LENGTH))


@cache
def _own_revision_texts() -> dict[str, pl.Expr]:
    metadata = {"name": _revision_name(), "title": col("title_json"), "labels": col("labels_json")}
    spec = {
        "callable": col("callable_json"),
        "licensing": "{}",
        "operation": json_object({"specDigest": _digest("operation")}),
        "projectRevision": col("revision_json"),
        "source": col("source_file"),
        "support": _NO_CLAIMS,
    }
    return {
        "metadata": joined(json_object(metadata, sort=False)),
        "spec": joined(json_object(spec, ["source"])),
    }


@cache
def _torch_revision_texts() -> dict[str, pl.Expr]:
    is_eager = col("implementation") == "torch"
    metadata = {
        "name": _revision_name(),
        "title": quoted(cut(col("title") + " · " + col("code_title"), TITLE_LENGTH)),
        "labels": _where(is_eager, ['{"role":"baseline"}']),
        "sourceRefs": _source_refs(),
    }
    interface = (
        pl.when(is_eager).then(pl.lit("torch_eager")).otherwise(col("code_slug").str.replace_all("-", "_"))
    )
    called = {"interface": quoted_as_is(interface), "language": '"python"', "symbol": '"Model.forward"'}
    # Only a module that came from upstream is known to be under its licence.
    licence = _where(col("module_url").is_not_null(), ['"concluded":"MIT","declared":"MIT"'])
    spec = {
        "callable": json_object(called),
        "licensing": ["{", licence, "}"],
        "operation": json_object({"specDigest": _digest("operation")}),
        "projectRevision": "{}",
        "source": col("module"),
        "support": _NO_CLAIMS,
    }
    return {
        "metadata": joined(json_object(metadata, ["labels", "sourceRefs"], sort=False)),
        "spec": joined(json_object(spec, ["source"])),
    }


def runs(frame: pl.DataFrame) -> pl.DataFrame:
    """The BenchmarkRun of each row. Rows need their resources' digests, and the three `*slug` columns."""
    shared, places = distinct(
        frame,
        [
            "source",
            "benchmark",
            "flags",
            "precision",
            "significant_digits",
            *BUILT_IN,
            "labels",
            "details",
            "repeat",
        ],
    )
    shared = shared.with_columns(benchmark=_marked_benchmark(shared)).select(**_shared_run_texts())
    frame = frame.with_columns(shared[places], measurements=_measurements())
    metadata = _host_run_metadata() if frame["host"].count() else _run_metadata()
    return frame.with_columns(metadata=metadata, spec=_run_spec())


def _marked_benchmark(frame: pl.DataFrame) -> pl.Series:
    """`benchmark`, with a hash of any labels and repeat appended, so that those change the digest."""
    settings = {key: joined_unless_null([f'"{key}":', *quoted(col(key))]) for key in BUILT_IN}
    settings["label."] = members_of(col("labels"))
    members = pl.concat_str([settings[key] for key in sorted(settings)], separator=",", ignore_nulls=True)
    texts = frame.select(joined(["[{", members, '},"', col("repeat"), '"]'])).to_series()
    marked = cut(col("benchmark"), 160) + "#" + sha256_of(texts).str.tail(16)
    return frame.select(pl.when(texts == '[{},""]').then("benchmark").otherwise(marked)).to_series()


@cache
def _shared_run_texts() -> dict[str, pl.Expr]:
    # What a spec has no field for, so that a bundle carries it to another store.
    labels = {
        "flags": quoted(col("flags")),
        "precision": quoted(col("precision")),
        "significant_digits": quoted_as_is(col("significant_digits").cast(pl.String)),
        **{key: quoted(col(key)) for key in BUILT_IN},
    }
    # A label of a manifest cannot have a dot in its name.
    named = ("," + members_of(col("labels"))).str.replace_all(',"label.', ',"label_', literal=True)
    *own, closing = json_object(labels, labels.keys() - {"flags"}, sort=False)
    return {
        "labels_json": joined([*own, named, "," + col("details"), closing]),
        "benchmark_json": joined(quoted(col("benchmark"))),
        "source_json": joined(quoted(col("source"))),
    }


@cache
def _measurements() -> pl.Expr:
    deviation = {
        "metric": '"latency"',
        "statistic": '"std"',
        "unit": '"ns"',
        "value": col("std_ns").cast(pl.String),
    }
    listed = pl.concat_str(
        joined_unless_null(json_object(deviation)),
        members_of(col("metrics")),
        separator=",",
        ignore_nulls=True,
    )
    return pl.when(col("std_ns").is_not_null() | col("metrics").is_not_null()).then("[" + listed + "]")


@cache
def _run_metadata() -> pl.Expr:
    name = pl.concat_str("collection_slug", "code_slug", "slug", separator="-").str.head(NAME_LENGTH)
    return joined(json_object({"name": quoted_as_is(name), "labels": col("labels_json")}, sort=False))


@cache
def _host_run_metadata() -> pl.Expr:
    name = pl.concat_str("source", "collection_slug", "code_slug", "slug", separator="-")
    title = pl.concat_str("title", "code_title", "host", separator=" · ")
    metadata = json_object({**_named(name, title), "labels": col("host_labels")}, ["labels"], sort=False)
    return pl.when(col("host").is_null()).then(_run_metadata()).otherwise(joined(metadata))


@cache
def _run_spec() -> pl.Expr:
    def whole(name: str) -> pl.Expr:
        return col(name).cast(pl.String)

    latency: dict[str, Template | pl.Expr] = {key: whole(name) for key, name in _LATENCIES.items()}
    latency["confidence95"] = ["[", whole("ci95_low_ns"), ",", whole("ci95_high_ns"), "]"]
    timing = {
        "latencyNs": json_object(latency, latency),
        "primaryStatistic": quoted_as_is(col("statistic")),
        "rawSamples": json_object(
            {"digest": _digest("samples"), "uri": ['"urn:', col("samples_digest"), '"']}
        ),
        "samples": whole("samples"),
    }
    native = {
        "benchmark": col("benchmark_json"),
        "externalId": quoted(col("external_id")),
        "metrics": col("figures"),
        "source": col("source_json"),
    }
    spec = {
        **{
            f"{part}Digest": _digest(part)
            for part in ("environment", "implementation", "protocol", "workload")
        },
        "correctness": col("correctness"),
        "measurements": col("measurements"),
        "observedAt": quoted(col("observed_at")),
        "sourceNative": json_object(native, ["metrics"]),
        "status": quoted(col("status")),
        "timing": _where(col("statistic").is_not_null(), json_object(timing, ["rawSamples", "samples"])),
    }
    return joined(json_object(spec, ["correctness", "measurements", "timing"]))
