"""Reads a KernelBench problem's inputs from its syntax tree. The module is never run.

A module may have up to `MAX_BYTES` bytes and `MAX_BRACES` braces, and nest as deeply as Python's parser and
recursion limit allow. constants.py bounds the cost of its arithmetic.
"""

import ast
import re
import warnings
from dataclasses import dataclass

from pipeline.readers.kernelbench.constants import Number, Scope, Unreadable, read_constants
from pipeline.readers.kernelbench.input_tensors import read_inputs

MAX_BYTES = 128 * 1024
# Python 3.11 parses f-strings in quadratic time: the most that fit in MAX_BYTES would take seconds.
MAX_BRACES = 2000
_DEFAULT_DTYPE_SETTER = re.compile(rb"set_default_(dtype|tensor_type)")
_TOKEN = re.compile("[a-z][a-z0-9_]*")


@dataclass(frozen=True)
class TensorInput:
    """One input. `dims` has an axis's name or a value for each dimension, and `shape` the values alone."""

    name: str
    dims: tuple[str | int, ...]
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Signature:
    """A module's inputs, its axes in order of first use, and the numbers that its model is built with."""

    inputs: tuple[TensorInput, ...]
    axes: dict[str, int]
    scalars: dict[str, int | float]


def read_module(source: bytes) -> Signature:
    """Read a module's signature. Raises Unreadable if an input's shape or dtype would be a guess."""
    if len(source) > MAX_BYTES:
        raise Unreadable(f"the module has {len(source):,} bytes, and the limit is {MAX_BYTES:,}")
    if source.count(b"{") > MAX_BRACES:
        raise Unreadable(f"the module has more than {MAX_BRACES:,} opening braces")
    if _DEFAULT_DTYPE_SETTER.search(source):
        raise Unreadable("the module changes torch's default dtype")
    try:
        return _signature(read_constants(_parse(source)))
    except (RecursionError, MemoryError):
        # MemoryError is how Python's parser says that its own stack is full.
        raise Unreadable("the module is nested too deeply") from None


def _parse(source: bytes) -> ast.Module:
    try:
        # The parser warns of such things as a stray backslash in a docstring.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise Unreadable(f"not Python: {error}".replace("<unknown>, ", "")) from None


def _signature(constants: Scope) -> Signature:
    get_inputs = _function(constants, "get_inputs")
    if get_inputs is None:
        raise Unreadable("the module defines no plain get_inputs() without arguments")
    axes: dict[str, int] = {}
    inputs: dict[str, TensorInput] = {}
    for variable, tensor in read_inputs(get_inputs, constants):
        name = _token(variable) or f"input_{tensor.draw}"
        if name in inputs:
            raise Unreadable(f"two inputs would be named {name}")
        dims = tuple(_dimension(dim, axes) for dim in tensor.dims)
        inputs[name] = TensorInput(name, dims, tensor.shape, tensor.dtype)
    scalars = {name: value for name, value in _init_numbers(constants).items() if name not in axes}
    return Signature(tuple(inputs.values()), axes, scalars)


def _function(constants: Scope, name: str) -> ast.FunctionDef | None:
    match constants.values.get(name):
        case (
            ast.FunctionDef(
                decorator_list=[],
                args=ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], vararg=None, kwarg=None),
            ) as function
        ):
            return function
    return None


def _token(name: str | None) -> str | None:
    """The name as a manifest writes it, or None if a manifest cannot hold it (`_n`, `größe`)."""
    return name.lower() if name and _TOKEN.fullmatch(name.lower()) else None


def _dimension(dim: Number, axes: dict[str, int]) -> str | int:
    """The name of this dimension's axis, which is added to `axes`, or its size if it has no name."""
    axis, size = _token(dim.name), int(dim.value)
    if axis and axes.setdefault(axis, size) != size:
        raise Unreadable(f"the axis {axis} would be both {axes[axis]} and {size}")
    return axis or size


def _init_numbers(constants: Scope) -> dict[str, int | float]:
    """The numeric constants that `get_init_inputs()` returns by their bare names."""
    function = _function(constants, "get_init_inputs")
    scope = Scope(constants.values)
    for statement in function.body if function else ():
        match statement:
            case ast.Return(value=ast.List(elts=items) | ast.Tuple(elts=items)):
                values = (scope.evaluate(item) for item in items if isinstance(item, ast.Name))
                numbers = (value for value in values if isinstance(value, Number))
                return {name: number.value for number in numbers if (name := _token(number.name))}
            case _:
                scope.forget(statement)
    return {}
