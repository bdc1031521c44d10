"""Finds the tensors that `get_inputs()` returns, by tracing them from calls such as `torch.rand`.

Only operations that are known to keep a tensor's shape are followed. Any other raises Unreadable.
"""

import ast
from dataclasses import dataclass, replace
from textwrap import shorten
from typing import TypeGuard

from pipeline.readers.kernelbench.constants import LITERAL, Number, Scope, Unreadable

_DTYPES = {
    "float16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float": "fp32",
    "float64": "fp64",
    "double": "fp64",
    "int32": "int32",
    "int": "int32",
    "int64": "int64",
    "long": "int64",
    "bool": "bool",
}
_FLOATING = {"fp16", "bf16", "fp32", "fp64"}
_DRAWS = {"rand": "fp32", "randn": "fp32", "rand_mix": "fp32", "randint": "int64"}
_HARMLESS_KEYWORDS = {"device", "requires_grad", "pin_memory", "dist", "low", "high"}
# Methods that keep the shape and dtype of any tensor, and those that do so only for a float tensor.
_KEEPING = {"abs", "clone", "contiguous", "cpu", "cuda", "detach", "relu", "requires_grad_", "tril", "triu"}
_KEEPING_FLOATS = {"clamp", "exp", "log", "log_softmax", "sigmoid", "softmax", "sqrt", "tanh"}


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """A tensor in `get_inputs()`. `draw` numbers the random call that created it, from 1."""

    draw: int
    dims: tuple[Number, ...]
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(dim.value) for dim in self.dims)


def read_inputs(function: ast.FunctionDef, constants: Scope) -> list[tuple[str | None, TracedTensor]]:
    """The inputs in the order of their creation, each with the variable that it was assigned to, if any."""
    scope = _TensorScope(constants.values)
    for statement in function.body:
        match statement:
            case ast.Assign(targets=targets, value=expression):
                scope.assign(targets, expression)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                scope.assign([target], expression)
            case ast.Expr(value=ast.Constant() | ast.Call(func=ast.Attribute(attr="manual_seed"))):
                pass
            case ast.Return(value=ast.expr() as expression):
                return scope.inputs(expression)
            case _:
                raise Unreadable.at(statement, "get_inputs() does more than assign and return")
    raise Unreadable.at(function, "get_inputs() returns nothing")


class _TensorScope(Scope):
    def __init__(self, constants: dict[str, object]) -> None:
        super().__init__(constants)
        self._draws: list[tuple[ast.Call, TracedTensor]] = []
        self._variable_at: dict[tuple[int, int], str] = {}

    def inputs(self, returned: ast.expr) -> list[tuple[str | None, TracedTensor]]:
        values = self.evaluate(returned)
        if not isinstance(values, tuple | list) or not all(
            value is LITERAL or isinstance(value, TracedTensor | Number) for value in values
        ):
            raise Unreadable.at(returned, "not all that get_inputs() returns is a known tensor or a constant")
        tensors = {value for value in values if isinstance(value, TracedTensor)}
        inputs = []
        for call, drawn in self._draws:
            if drawn.dims:
                results = [tensor for tensor in tensors if tensor.draw == drawn.draw]
                if [tensor.shape for tensor in results] != [drawn.shape]:
                    raise Unreadable.at(call, "this tensor is not returned as one input of the same shape")
                variable = self._variable_at.get((call.lineno, call.col_offset))
                inputs.append((variable, replace(drawn, dtype=results[0].dtype)))
        if not inputs:
            raise Unreadable.at(returned, "get_inputs() returns no tensor that has dimensions")
        return inputs

    def assign(self, targets: list[ast.expr], expression: ast.expr) -> None:
        self._note_variable(targets[-1], expression)
        value = self.evaluate(expression)
        for target in targets:
            self.bind(target, value)

    def _note_variable(self, target: ast.expr, expression: ast.expr) -> None:
        match target, expression:
            case ast.Name(id=name), _:
                self._variable_at[expression.lineno, expression.col_offset] = name
            case ast.Tuple(elts=parts), ast.Tuple(elts=items):
                for part, item in zip(parts, items, strict=False):
                    self._note_variable(part, item)

    def as_bound(self, name: str, value: object) -> object:
        """Drop the name: only a module's constants name an axis, and a local variable is not one."""
        return Number(value.value) if isinstance(value, Number) else value

    def forget(self, code: ast.AST) -> None:
        raise Unreadable(f"get_inputs() assigns to {_excerpt(code)}, which cannot be followed")

    def combine(self, left: object, op: ast.operator, right: object) -> object:
        tensors = [side for side in (left, right) if isinstance(side, TracedTensor)]
        if not tensors:
            return super().combine(left, op, right)
        main = max(tensors, key=lambda tensor: len(tensor.dims))
        other = right if main is left else left
        floating = main.dtype in _FLOATING
        if isinstance(other, TracedTensor):
            fits = other.dtype == main.dtype and other.shape in ((), main.shape)
        else:
            fits = isinstance(other, Number) and (floating or isinstance(other.value, int))
        keeps_dtype = isinstance(op, ast.Add | ast.Sub | ast.Mult) or (floating and isinstance(op, ast.Div))
        return replace(main) if fits and keeps_dtype and main.dtype != "bool" else None

    def evaluate_other(self, node: ast.expr) -> object:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id="torch"), attr=name)) if (
                "torch" not in self.values
            ):
                if name in _DRAWS:
                    return self._draw(node, name)
                if node.args and name in _KEEPING | _KEEPING_FLOATS:
                    return self._apply(node, name, node.args[0], node.args[1:])
            case ast.Call(func=ast.Attribute(value=owner, attr=name)):
                return self._apply(node, name, owner, node.args)
            case ast.Attribute(value=owner, attr="shape" | "T" as attribute):
                if isinstance(tensor := self.evaluate(owner), TracedTensor):
                    return tensor.dims if attribute == "shape" else replace(tensor, dims=tensor.dims[::-1])
        raise _beyond_reading(node)

    def _draw(self, call: ast.Call, function: str) -> TracedTensor:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords}
        if keywords.keys() - _HARMLESS_KEYWORDS - {"size", "dtype"}:
            raise _beyond_reading(call)
        if "size" in keywords:
            size_arguments = [keywords["size"]]
        else:
            size_arguments = call.args[-1:] if function == "randint" else call.args
        sizes = self.evaluate_all(size_arguments)
        if sizes and len(sizes) == 1 and isinstance(sizes[0], tuple | list):
            sizes = list(sizes[0])
        dims = tuple(size for size in sizes or () if _is_size(size))
        if sizes is None or not size_arguments or len(dims) != len(sizes):
            raise Unreadable.at(call, f"the size in {_excerpt(call)} is not made of known whole numbers")
        dtype = _dtype(keywords["dtype"]) if "dtype" in keywords else _DRAWS[function]
        tensor = TracedTensor(len(self._draws) + 1, dims, dtype)
        self._draws.append((call, tensor))
        return tensor

    def _apply(self, call: ast.Call, name: str, owner: ast.expr, arguments: list[ast.expr]) -> object:
        """The result of a method of a tensor, or of the torch function of the same name."""
        tensor = self.evaluate(owner)
        if not isinstance(tensor, TracedTensor):
            raise _beyond_reading(call)
        arguments = [*arguments, *(keyword.value for keyword in call.keywords)]
        if name == "size" and not arguments:
            return tensor.dims
        if name in _DTYPES and not arguments:
            return replace(tensor, dtype=_DTYPES[name])
        if name == "to":
            casts = [_dtype(item) for item in arguments if not self._is_constant(item)]
            return replace(tensor, dtype=casts[-1] if casts else tensor.dtype)
        keeps = name in _KEEPING or (name in _KEEPING_FLOATS and tensor.dtype in _FLOATING)
        if keeps and all(map(self._is_constant, arguments)):
            return replace(tensor)
        raise _beyond_reading(call)

    def _is_constant(self, node: ast.expr) -> bool:
        value = None if isinstance(node, ast.Attribute) else self.evaluate(node)
        return value is LITERAL or isinstance(value, Number)


def _is_size(value: object) -> TypeGuard[Number]:
    return isinstance(value, Number) and isinstance(value.value, int) and value.value >= 0


def _dtype(node: ast.expr) -> str:
    match node:
        case ast.Attribute(value=ast.Name(id="torch"), attr=name) if name in _DTYPES:
            return _DTYPES[name]
    raise Unreadable.at(node, f"{_excerpt(node)} is not a known dtype")


def _beyond_reading(node: ast.expr) -> Unreadable:
    return Unreadable.at(node, f"{_excerpt(node)} is beyond static reading")


def _excerpt(node: ast.AST) -> str:
    try:
        return f"`{shorten(ast.unparse(node), 70, placeholder=' ...')}`"
    except ValueError:
        # Python will not write out a number of thousands of digits.
        return "an expression"
