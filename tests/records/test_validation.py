import io
import json
import math
import random
from datetime import date

import jsonschema_rs
import pytest
import zstandard

from pipeline.records.validation import KINDS, bundle_errors, checker, errors, reference_validator
from tests.support.manifest_examples import ABSENT, COMMIT, DIGEST, URL, changed, example, places
from tests.support.shared_files import shared

ODD_VALUES = [
    *(DIGEST[:-1], DIGEST[:-1] + "\n", DIGEST + "0"),
    *(ABSENT, None, True, False, [], {}, [1], [1, 2, 3], ["a"], {"a": 1}, {"A": "a"}, {"a\n": 1}),
    *(0, 1, -1, 1.0, -0.0, 0.5, 1.5, 1e300, 2**53 - 1, 2**53, -(2**53), 2.0**53, 10**30),
    *(math.nan, math.inf, -math.inf),
    *("", "a", "A", "1", "a-b", "a.b", "a b", "é", "a\n", "\na", "passed", "constant", "derived"),
    *(
        "5 ms",
        "5 ms\n",
        "٥ ms",
        "5\u00a0ms",
        "0.5 ns",
        "2 µs",
        "2 μs",
        DIGEST,
        DIGEST + "\n",
        COMMIT,
        URL,
        URL + "\n",
    ),
    *("2025-01-01T00:00:00Z", "2025-01-01T00:00:00Z\n", "٢٠٢٥-01-01T00:00:00Z", "2025-02-29T00:00:00Z"),
    *("a" * (limit + over) for limit in (50, 100, 200, 500, 1000, 2000) for over in (0, 1)),
    *("🚀" * 100, "🚀" * 101, "a" * 150 + "\n", "\uffff" * 150),
]


def single_changes(kind):
    manifest = example(kind)
    for path, old in places(manifest):
        for value in ODD_VALUES:
            yield changed(manifest, path, value)
        if isinstance(old, dict):
            yield changed(manifest, (*path, "extra"), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_manifest_with_every_field_is_valid(kind):
    assert errors(example(kind)) == []


@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_verdict_is_that_of_jsonschema(kind):
    rng = random.Random(kind)
    mutants = list(single_changes(kind))
    accepted = list(filter(checker(kind), mutants))
    # Most changes are refused, so those accepted are sampled apart, and changed once more.
    sample = rng.sample(mutants, 300) + rng.sample(accepted, 200)
    for manifest in rng.sample(accepted, 100):
        path, _ = rng.choice(list(places(manifest)))
        sample.append(changed(manifest, path, rng.choice(ODD_VALUES)))
    for manifest in sample:
        assert checker(kind)(manifest) == reference_validator(kind).is_valid(manifest), manifest


@pytest.mark.parametrize("kind", KINDS)
def test_every_refusal_has_a_short_located_reason(kind):
    for manifest in random.Random(kind).sample(list(single_changes(kind)), 150):
        found = errors(manifest)
        assert bool(found) != checker(kind)(manifest)
        for message in found:
            assert message.startswith(("apiVersion", "kind", "metadata", "spec")), message
            assert len(message) < 400 and "\n" not in message


@pytest.mark.parametrize("kind", KINDS)
def test_what_we_accept_kernelindex_schemas_accept(kind):
    schemas = [json.loads(path.read_text()) for path in shared("reference/kernelindex-schemas").iterdir()]
    (theirs,) = (jsonschema_rs.validator_for(schema) for schema in schemas if schema["title"] == kind)
    accepted = list(filter(checker(kind), single_changes(kind)))
    assert len(accepted) > 200
    assert [manifest for manifest in accepted if not theirs.is_valid(manifest)] == []


def test_published_manifests_are_valid():
    with zstandard.open(shared("samples/kernelindex/catalog-slice.jsonl.zst")) as catalog:
        lines = list(io.TextIOWrapper(catalog, encoding="utf-8"))
    lines += shared("reference/kernelbench-manifests.jsonl").read_text(encoding="utf-8").splitlines()
    manifests = [
        value
        for line in lines
        for _, value in places(json.loads(line))
        if isinstance(value, dict) and "apiVersion" in value and value["kind"] in KINDS
    ]
    assert len(manifests) > 2000
    assert [message for manifest in manifests for message in errors(manifest)] == []


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("BenchmarkRun", "spec.timing.samples", 0, "spec.timing.samples: expected a whole number from 1"),
        ("BenchmarkRun", "spec.timing.samples", True, "spec.timing.samples: expected a whole number"),
        ("BenchmarkRun", "spec.status", ABSENT, "spec.status: missing, and required"),
        ("BenchmarkRun", "spec.status", "ok", "spec.status: expected one of passed, "),
        ("BenchmarkRun", "spec.timeing", {}, "spec.timeing: unknown field; the fields here are "),
        ("BenchmarkRun", "spec.timing", None, "spec.timing: expected an object, found null"),
        (
            "BenchmarkRun",
            "spec.timing.latencyNs",
            {"p95": 1},
            "spec.timing.latencyNs: a latency needs 'mean' or",
        ),
        (
            "BenchmarkRun",
            "spec.timing.latencyNs.mean",
            "0.5 ns",
            "spec.timing.latencyNs.mean: expected whole nano",
        ),
        (
            "BenchmarkRun",
            "spec.timing.latencyNs.confidence95",
            [1],
            "spec.timing.latencyNs.confidence95: expected a",
        ),
        (
            "BenchmarkRun",
            "spec.measurements.0.value",
            math.nan,
            "spec.measurements[0].value: NaN is not a number",
        ),
        (
            "BenchmarkRun",
            "spec.sourceNative.metrics",
            {"Us": 1},
            "spec.sourceNative.metrics: expected a lower-case",
        ),
        (
            "BenchmarkRun",
            "spec.workloadDigest",
            DIGEST + "\n",
            "spec.workloadDigest: expected 'sha256:' and 64",
        ),
        (
            "BenchmarkRun",
            "spec.observedAt",
            "2025-01-01T00:00:00+00:00",
            "spec.observedAt: expected a real date",
        ),
        ("BenchmarkRun", "spec.observedAt", date(2025, 1, 1), "spec.observedAt: expected a real date"),
        ("BenchmarkRun", "metadata.name", "\ud800", "metadata.name: the text holds half of a surrogate pair"),
        (
            "BenchmarkRun",
            "metadata.title",
            "🚀" * 101,
            "metadata.title: expected text of at most 200 characters",
        ),
        ("BenchmarkRun", "apiVersion", "v2", "apiVersion: expected 'kernelindex.dev/v1alpha1', found 'v2'"),
        ("BenchmarkRun", "kind", ["BenchmarkRun"], "kind: expected one of SoftwareProject, "),
        ("BenchmarkRun", "kind", "Bundle", "kind: expected one of SoftwareProject, "),
        ("BenchmarkRun", "kind", ABSENT, "kind: expected one of SoftwareProject, "),
        ("BenchmarkRun", (), [], "expected a manifest, which is an object, found a list"),
        (
            "OperationSpec",
            "spec.inputs.0.scalar",
            {"dtype": "fp32"},
            "spec.inputs[0]: an argument needs exactly one",
        ),
        ("OperationSpec", "spec.inputs.0.tensor", ABSENT, "spec.inputs[0]: an argument needs exactly one"),
        ("OperationSpec", "spec.axes.width.value", ABSENT, "spec.axes.width: a constant axis needs 'value'"),
        (
            "OperationSpec",
            "spec.axes.cells.expression",
            ABSENT,
            "spec.axes.cells: a derived axis needs 'expression'",
        ),
    ],
)
def test_one_fault_gives_one_message_with_its_place(kind, path, value, message):
    (found,) = errors(changed(example(kind), path, value))
    assert found.startswith(message)


def test_only_a_passed_run_needs_a_timing_or_a_measurement():
    measured = changed(example("BenchmarkRun"), "spec.timing", ABSENT)
    empty = changed(measured, "spec.measurements", [])
    assert errors(measured) == []
    assert errors(empty) == ["spec: a passed run needs 'timing' or at least one of 'measurements'"]
    assert errors(changed(empty, "spec.status", "timeout")) == []


@pytest.mark.parametrize(
    ("url", "valid"),
    [
        ("https://example.org", True),
        ("https://git.my-lab.example:8443/a b?c=d#e", True),
        ("https://127.0.0.1:65535/", True),
        ("http://example.org", False),
        ("https://", False),
        ("https://exa mple.org", False),
        ("https://example.org:65536", False),
        ("https://256.0.0.1", False),
        ("https://example.123", False),
        ("https://example.org/" + "a" * 2000, False),
    ],
)
def test_a_url_is_https_with_a_host_that_browsers_parse(url, valid):
    assert checker("SoftwareProject")(changed(example("SoftwareProject"), "spec.homepage", url)) is valid


@pytest.mark.parametrize("year", [1900, 2000, 2023, 2024, 2100, 2400])
def test_observed_at_takes_the_days_of_the_calendar_and_no_others(year):
    run = example("BenchmarkRun")
    written = {f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)}
    taken = {
        day for day in written if checker("BenchmarkRun")(changed(run, "spec.observedAt", f"{day}T00:00:00Z"))
    }
    ordinals = range(date(year, 1, 1).toordinal(), date(year + 1, 1, 1).toordinal())
    assert taken == {date.fromordinal(ordinal).isoformat() for ordinal in ordinals}


def test_a_bundle_is_checked_down_to_its_manifests():
    bundle = {
        "projects": [example("SoftwareProject")],
        "operations": [example("OperationSpec")],
        "workloads": [example("WorkloadCase"), example("WorkloadSuite")],
        "implementations": [{"projectSlug": "example-1.0", "manifest": example("ImplementationRevision")}],
        "runs": [
            {
                "run": example("BenchmarkRun"),
                "protocol": example("BenchmarkProtocol"),
                "environment": example("ExecutionEnvironment"),
            }
        ],
    }
    assert bundle_errors(bundle) == []
    assert bundle_errors(changed(bundle, "workloads.1.spec.cases", [])) == [
        "workloads[1].spec.cases: expected a list of at least 1, found 0"
    ]
    assert bundle_errors(changed(bundle, "implementations.0.projectSlug", "")) == [
        "implementations[0].projectSlug: expected text that is not empty, found ''"
    ]
    assert bundle_errors({"runs": []}) == ["a bundle needs at least one manifest"]
    assert bundle_errors([]) == ["expected an object, found a list"]
