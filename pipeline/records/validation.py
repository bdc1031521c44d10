"""Whether a manifest fits its schema. jsonschema-rs gives the verdict, and jsonschema the reasons."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import jsonschema_rs

from pipeline.records.location import located, quote
from pipeline.records.normal_form import json_faults
from pipeline.shipped import SCHEMAS

BUNDLE = "Bundle"
_MANIFEST_FILES = {
    "SoftwareProject": "software-project.schema.json",
    "OperationSpec": "operation-spec.schema.json",
    "WorkloadCase": "workload-case.schema.json",
    "WorkloadSuite": "workload-suite.schema.json",
    "ImplementationRevision": "implementation-revision.schema.json",
    "BenchmarkProtocol": "benchmark-protocol.schema.json",
    "ExecutionEnvironment": "execution-environment.schema.json",
    "BenchmarkRun": "benchmark-run.schema.json",
}
KINDS = tuple(_MANIFEST_FILES)
FILES = {**_MANIFEST_FILES, BUNDLE: "bundle.schema.json"}
if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

_NO_LAST_NEWLINE = r"(?!\n)"
_TYPE_NAMES = {"object": "an object", "array": "a list", "string": "text", "boolean": "true or false"}


@cache
def schema_documents() -> dict[str, Any]:
    """Each schema by its file's name, which is how the others refer to it. Shared: do not change it."""
    return {
        name: json.loads((SCHEMAS / name).read_bytes()) for name in (*FILES.values(), "common.schema.json")
    }


@cache
def checker(kind: str) -> Callable[[Any], bool]:
    """A fast validity test for a manifest of this kind, or for a "Bundle".

    It may raise ValueError for a value that JSON cannot hold, such as bytes. `errors` does not.
    """
    validator = jsonschema_rs.Draft202012Validator(
        {"$ref": FILES[kind]}, registry=_fast_registry(), pattern_options=jsonschema_rs.RegexOptions()
    )
    return validator.is_valid


@cache
def text_checker(kind: str) -> Callable[[bytes], bool]:
    """As `checker`, for a manifest's JSON text. It raises ValueError for text that is not JSON."""
    validator = jsonschema_rs.JsonTextValidator(
        {"$ref": FILES[kind]}, registry=_fast_registry(), pattern_options=jsonschema_rs.RegexOptions()
    )
    return validator.is_valid


@cache
def _fast_registry() -> jsonschema_rs.Registry:
    return jsonschema_rs.Registry(
        [(name, _without_lookahead(body)) for name, body in schema_documents().items()]
    )


@cache
def reference_validator(kind: str) -> "Validator":
    """jsonschema's validator of the same schema. It is slow, and its verdict is that of `checker`."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    # jsonschema takes NaN and infinity for numbers, though JSON has neither.
    def is_number(_: object, value: Any) -> bool:
        return type(value) is int or (type(value) is float and math.isfinite(value))

    types = Draft202012Validator.TYPE_CHECKER.redefine("number", is_number)
    strict = validators.extend(Draft202012Validator, type_checker=types)  # type: ignore[no-untyped-call]
    # A document that names its draft would be given back to the stock validator.
    registry: Registry[Any] = Registry().with_resources(
        (name, DRAFT202012.create_resource({key: body[key] for key in body if key != "$schema"}))
        for name, body in schema_documents().items()
    )
    validator: Validator = strict({"$ref": FILES[kind]}, registry=registry)
    return validator


def errors(manifest: Any) -> list[str]:
    """What is wrong with a manifest, each fault with its place. Empty if it is valid."""
    if not isinstance(manifest, dict):
        return [f"expected a manifest, which is an object, found {quote(manifest)}"]
    if manifest.get("kind") not in KINDS:
        found = quote(manifest["kind"]) if "kind" in manifest else "none"
        return [f"kind: expected one of {', '.join(KINDS)}, found {found}"]
    return _faults(manifest["kind"], manifest)


def bundle_errors(bundle: Any) -> list[str]:
    """What is wrong with the form of a bundle and of the manifests in it. Empty if it is valid."""
    return _faults(BUNDLE, bundle)


def _without_lookahead(node: Any) -> Any:
    """The schema without its guards against a final newline, which Rust's regex engine does not need."""
    if isinstance(node, dict):
        return {key: _without_lookahead(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_without_lookahead(item) for item in node]
    return node.removesuffix(_NO_LAST_NEWLINE) if isinstance(node, str) else node


def _faults(kind: str, document: Any) -> list[str]:
    with suppress(ValueError):
        if checker(kind)(document):
            return []
    found = reference_validator(kind).iter_errors(document)
    messages = list(json_faults(document)) or [message for error in found for message in _messages(error)]
    return list(dict.fromkeys(messages)) or ["a value is of a Python type that JSON does not have"]


def _messages(error: "ValidationError") -> Iterator[str]:
    """Short messages for one error. jsonschema's own would print whole objects and patterns."""
    rule: Any = error.schema
    value: Any = error.instance
    path = list(error.absolute_path)
    if error.validator == "additionalProperties":
        known = rule["properties"]
        for key in value:
            if key not in known:
                yield located([*path, key], f"unknown field; the fields here are {', '.join(known)}")
    elif error.validator == "required" and "type" in rule:
        for key in rule["required"]:
            if key not in value:
                yield located([*path, key], "missing, and required")
    elif "title" in rule and "type" not in rule and "description" not in rule:
        # A rule across fields: its title is the whole message.
        if isinstance(value, dict):
            yield located(path, rule["title"])
    elif error.validator in ("minItems", "maxItems"):
        bound = "least" if error.validator == "minItems" else "most"
        yield located(path, f"expected a list of at {bound} {error.validator_value}, found {len(value)}")
    else:
        what = "the key " if "propertyNames" in error.schema_path else ""
        yield located(path, f"expected {_expectation(rule)}, found {what}{quote(value)}")


def _expectation(rule: dict[str, Any]) -> str:
    if "const" in rule:
        return quote(rule["const"])
    if "enum" in rule:
        return f"one of {', '.join(rule['enum'])}"
    if rule.get("minLength") == 1:
        return "text that is not empty"
    if "title" in rule and rule.get("type") != "object":
        return str(rule["title"])
    return _TYPE_NAMES[rule["type"]]
