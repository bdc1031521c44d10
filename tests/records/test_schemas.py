import json

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from pipeline.records.validation import FILES, KINDS
from pipeline.shipped import SCHEMAS
from tests.support.manifest_examples import changed, example, places

DOCUMENTS = {
    name: json.loads((SCHEMAS / name).read_bytes()) for name in [*FILES.values(), "common.schema.json"]
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_each_file_is_a_schema_that_describes_every_field(name):
    Draft202012Validator.check_schema(DOCUMENTS[name])
    for path, node in [((), DOCUMENTS[name]), *places(DOCUMENTS[name])]:
        if isinstance(node, dict) and node.get("additionalProperties") is False:
            assert [
                field for field, rule in node["properties"].items() if not rule.get("description")
            ] == [], path


@pytest.mark.parametrize("kind", KINDS)
def test_the_files_work_as_they_are_in_a_stock_validator(kind):
    registry = Registry().with_resources(
        (name, Resource.from_contents(body)) for name, body in DOCUMENTS.items()
    )
    validator = Draft202012Validator({"$ref": FILES[kind]}, registry=registry)
    assert validator.is_valid(example(kind))
    assert not validator.is_valid(changed(example(kind), "metadata.name", "example\n"))
