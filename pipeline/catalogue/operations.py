"""Loads the catalogue's operations and their dimensions, and aiconfigurator's modules."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

# The dataset's tables for KernelBench's runs, and for runs of no listed operation or module.
KERNELBENCH, OTHER = "kernelbench", "other"

Shape = TypeVar("Shape")


class Dimension(Struct, forbid_unknown_fields=True):
    meaning: str
    type: Literal["integer", "text", "boolean"] = "integer"


class Operation(Struct, forbid_unknown_fields=True):
    """operations.toml explains the fields."""

    meaning: str
    like: str | None = None  # another operation, whose other fields it copies
    types: list[str] = []
    dimensions: dict[str, list[str]] = {}
    optional: list[str] = []
    assumed: dict[str, str] = {}
    at_least: dict[str, list[str]] = {}
    requires: list[str] = []
    terms: dict[str, str] = {}
    flops: str | None = None
    read: str | None = None
    written: str | None = None
    curve: str = ""


class Module(Struct, forbid_unknown_fields=True):
    names: list[str]
    sizes: list[str]
    words: list[str] = []


class _Operations(Struct, forbid_unknown_fields=True):
    dimensions: dict[str, Dimension]
    operations: dict[str, Operation]
    requirements: dict[str, list[str]]


def load(name: str, shape: type[Shape]) -> Shape:
    return msgspec.toml.decode(files("pipeline.catalogue").joinpath(name).read_bytes(), type=shape)


@cache
def _file() -> _Operations:
    return load("operations.toml", _Operations)


def dimensions() -> Mapping[str, Dimension]:
    return _file().dimensions


def forward_requirements() -> list[str]:
    """The formulas in `requires` that are false of a backward pass."""
    return _file().requirements["forward"]


@cache
def operations() -> Mapping[str, Operation]:
    listed, named = _file().operations, _file().requirements

    def whole(operation: Operation) -> Operation:
        model = listed[operation.like] if operation.like else operation
        requires = [formula for each in model.requires for formula in named.get(each, [each])]
        return msgspec.structs.replace(model, meaning=operation.meaning, requires=requires)

    return {name: whole(operation) for name, operation in listed.items()}


@cache
def modules() -> Mapping[str, Module]:
    listed = load("modules.toml", dict[str, list[Module]])["modules"]
    return {name: module for module in listed for name in module.names}
