"""Whatever an entry holds, the builder writes RFC 8785's form of it."""

import hashlib
import json
import math
import random
import struct

import polars as pl
import pytest
import rfc8785
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from pipeline.readers.parsing.parameters import key_of, parameter_of, workload_columns, workload_of
from pipeline.records import json_columns, resource
from pipeline.records.builder import Builder
from pipeline.records.observation import Implementation, Labels, Metric
from pipeline.records.timing import summarised
from pipeline.records.units import Unit
from pipeline.records.validation import reference_validator
from tests.support.building import built, identified, observation
from tests.support.ledger import Ledger
from tests.support.results import timeless

LETTERS = st.characters(exclude_categories=["Cs"]) | st.sampled_from('"\\,:{}[] =é🚀\n\x00\x7f\u2028')
TEXT = st.text(LETTERS, min_size=1, max_size=30) | st.text(LETTERS, min_size=190, max_size=210)
NUMBER = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53) + 1, 2**53 - 1)
NAME = st.sampled_from(["m", "n", "N", "m2", "out", "unknown", "precision", "head dim", "e5"])
VALUES = st.lists(st.tuples(NAME, TEXT | NUMBER), max_size=5)
ENTRY = st.fixed_dictionaries(
    {
        "problem": TEXT,
        "values": VALUES,
        "code": TEXT,
        "time": st.floats(1e-6, 1e6),
        "figures": st.dictionaries(st.sampled_from(["a", "a1", "a_b", "e5", "z"]), NUMBER),
        "metric": NUMBER,
        "label": st.none() | st.text(LETTERS, min_size=1, max_size=30),
    }
)


def as_floats(text):
    """JSON has one kind of number."""
    return json.loads(text, parse_int=float)


@seed(8785)
@settings(max_examples=150, deadline=None)
@given(st.lists(ENTRY, min_size=1, max_size=4))
def test_every_manifest_is_canonical_valid_and_says_what_its_entry_does(entries):
    observations = [
        observation(
            workload := workload_of(entry["problem"], entry["values"], "bf16"),
            Implementation(entry["code"]),
            key=key_of(workload),
            timing=summarised(Unit.MS, mean=entry["time"]),
            figures=entry["figures"],
            metrics=[Metric("power", "mean", "watts", entry["metric"])],
            labels=Labels(named=entry["label"] and (("turn", entry["label"]),)),
        )
        for entry in entries
    ]
    runs, resources = Builder().build(identified(*observations))
    assert runs["fault"].null_count() == len(entries)
    for digest, text in [*runs["run_digest", "manifest"].rows(), *resources["digest", "manifest"].rows()]:
        manifest = as_floats(text)
        hashed = rfc8785.dumps({key: manifest[key] for key in ("apiVersion", "kind", "spec")})
        assert text.encode().endswith(hashed[1:])
        assert digest == "sha256:" + hashlib.sha256(hashed).hexdigest()
        assert reference_validator(manifest["kind"]).is_valid(json.loads(text))
    for seen, run in zip(observations, runs.to_dicts(), strict=True):
        spec, workload = as_floats(run["manifest"])["spec"], seen.workload
        assert spec["sourceNative"].get("metrics", {}) == seen.figures
        assert spec["sourceNative"]["externalId"] == f"lab/{seen.key}"
        assert spec["measurements"][0]["value"] == seen.metrics[0].value
        assert spec["timing"]["latencyNs"]["mean"] == math.floor(seen.timing.mean * 1e6 + 0.5)
        assert (run["parameters"] or "{}").encode() == rfc8785.dumps({**workload.axes, **workload.parameters})


def test_numbers_are_spelled_canonically_at_every_magnitude():
    rng, numbers = random.Random(8785), [0.0, -0.0, 1e-6, -1.5e-6, 1e-7, 1e15, 1e16, 1e21, 2.0**53]
    for _ in range(25_000):
        numbers.append(float(f"{10 ** rng.uniform(-9, 23):.{rng.randint(1, 17)}g}") * rng.choice((1, -1)))
        numbers += filter(math.isfinite, struct.unpack("d", rng.randbytes(8)))
    written = json_columns.with_canonical_numbers('{"a":' + pl.Series(numbers).cast(pl.String) + "}")
    assert written.to_list() == [rfc8785.dumps({"a": number}).decode() for number in numbers]


@seed(1)
@settings(max_examples=100, deadline=None)
@given(TEXT, st.integers(2, 200))
def test_a_column_is_cut_and_made_a_slug_as_one_text_is(text, length):
    column = pl.lit(text)
    found = pl.select(a=json_columns.cut(column, length), b=json_columns.slug(column)).row(0)
    assert found == (resource.cut(text, length), resource.slug(text))


@seed(2)
@settings(max_examples=100, deadline=None)
@given(TEXT, VALUES)
def test_a_column_of_workloads_has_the_keys_and_parameters_of_single_ones(problem, values):
    columns = [parameter_of(name, pl.Series([0]), lambda _, value=value: value) for name, value in values]
    found, workload = (
        workload_columns(pl.Series([problem]), columns).row(0, named=True),
        workload_of(problem, values),
    )
    assert (found["key"], found["family"]) == (key_of(workload), workload.family)
    assert list(json.loads(found["axes"] or "{}").items()) == list(workload.axes.items())
    assert json.loads(found["parameters"] or "{}") == workload.parameters


@pytest.mark.parametrize(
    "fields", [{"key": "\ud800"}, {"figures": {"a": math.nan}}, {"figures": {"a": 2**53}}], ids=repr
)
def test_an_entry_that_no_manifest_can_hold_costs_no_other(fields):
    entries = identified(observation(), observation(**fields), observation(key="other"))
    assert entries["reject"].to_list() == [None, "invalid_record", None]


def test_an_invalid_manifest_is_named_with_its_place():
    (sound, faulty), _ = built(observation(), observation(figures={"Not A Token": 1}))
    assert sound["fault"] is None
    assert faulty["fault"].startswith("its BenchmarkRun is invalid: spec.sourceNative.metrics")


def large_table(header, delimiter=","):
    lines = [f"gemm,{('bf16', 'bfloat16', 'fp8')[m % 3]},{m},{m / 7},{m / 3},ok" for m in range(1, 100)]
    lines += ["gemm,bf16,700,0,1,ok", "gemm,bf16,701,1,1,failed", "gemm,bf16,702,,1,ok", "gemm,fp8,703,1,,ok"]
    text = "\n".join([f"kernel,dtype,m,{header},tflops,status", *lines, ""])
    return text if delimiter == "," else text.replace(",", delimiter).replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        large_table("mean_ms"),
        large_table("median_us", ";"),
        large_table("time_ms"),
        large_table("mean_ms") + "gemm,bfloat16,3,9,1,ok\ngemm,bf16,3,0.42857142857142855,1.0,ok\n",
        large_table("time_ms") + "gemm,bfloat16,3,9,1,ok\n",
    ],
    ids=["means", "decimal commas", "bare times", "a result that returns", "samples"],
)
def test_a_table_that_is_taken_in_slices_is_stored_as_it_is_whole(ledger, monkeypatch, text):
    path, sliced = ledger.write("lab/sweep.csv", text), Ledger(ledger.folder, store=ledger.folder / "sliced")
    summary = ledger.ingest(path)
    monkeypatch.setenv("KLEDGER_SEGMENT_RUNS", "4")
    assert sliced.ingest(path).files == summary.files
    assert sliced.table("inputs")["segments"].item() > 3
    tables = ["runs", "measurements", "resources", "rejects", "samples"]
    assert (timeless(sliced, tables), sliced.faults()) == (timeless(ledger, tables), [])
