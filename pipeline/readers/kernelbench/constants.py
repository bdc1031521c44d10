"""Evaluates a module's constants from its syntax tree, without running it.

A value that cannot be evaluated is None, which is an error only if the value is needed. To bound the cost, an
integer above 2^53 - 1 is None, and so is a sequence of more than `MAX_ITEMS`.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

MAX_ITEMS = 64
_MAX_INTEGER = 2**53 - 1
_MAX_EXPONENT = 512

_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}
# A statement that uses one of these can change any constant.
_DYNAMIC_BUILTINS = {"eval", "exec", "globals", "locals", "setattr", "vars"}

# The value of any literal that is not a number: a string, True, False or None. It cannot be a tensor.
LITERAL = object()


class Unreadable(ValueError):
    """A problem module's inputs cannot be determined without running it. The message says why."""

    @classmethod
    def at(cls, node: ast.expr | ast.stmt, reason: str) -> "Unreadable":
        return cls(f"line {node.lineno}: {reason}")


@dataclass(frozen=True)
class Number:
    """A number, with the name of the constant if it was written as that bare name."""

    value: int | float
    name: str | None = None


class Scope:
    """Names and what they stand for: a Number, a tuple or list of values, LITERAL, or None if unknown."""

    def __init__(
        self, values: dict[str, object] | None = None, volatile: frozenset[str] = frozenset()
    ) -> None:
        self.values = dict(values or {})
        self._volatile = volatile
        self._lists: list[list[object]] = []

    def assign(self, targets: list[ast.expr], expression: ast.expr) -> None:
        self.forget(expression)
        value = self.evaluate(expression)
        for target in targets:
            self.bind(target, value)

    def evaluate(self, node: ast.expr) -> object:
        value = self._evaluate(node)
        if isinstance(value, list):
            self._lists.append(value)
        return value

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value=value):
                return _number(value) or LITERAL
            case ast.Name(id=name):
                return self.values.get(name)
            case ast.Tuple(elts=elements):
                items = self.evaluate_all(elements)
                return None if items is None else tuple(items)
            case ast.List(elts=elements):
                return self.evaluate_all(elements)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                factor = Number(-1 if isinstance(sign, ast.USub) else 1)
                return self.combine(self.evaluate(operand), ast.Mult(), factor)
            case ast.BinOp(left=left, op=op, right=right):
                return self.combine(self.evaluate(left), op, self.evaluate(right))
            case ast.Subscript(value=sequence, slice=index):
                return _item(self.evaluate(sequence), self.evaluate(index))
        return self.evaluate_other(node)

    def evaluate_all(self, nodes: Sequence[ast.expr]) -> list[object] | None:
        """The values of several expressions, with each `*sequence` unpacked."""
        items: list[object] = []
        for node in nodes:
            value = self.evaluate(node.value) if isinstance(node, ast.Starred) else [self.evaluate(node)]
            if not isinstance(value, tuple | list) or len(items) + len(value) > MAX_ITEMS:
                return None
            items.extend(value)
        return items

    def evaluate_other(self, node: ast.expr) -> object:
        """The value of an expression that is neither a literal nor arithmetic."""
        return None

    def combine(self, left: object, op: ast.operator, right: object) -> object:
        match left, op, right:
            case Number(value=a), _, Number(value=b):
                return _calculate(a, op, b)
            case (tuple() as a, ast.Add(), tuple() as b) | (list() as a, ast.Add(), list() as b):
                return type(a)([*a, *b]) if len(a) + len(b) <= MAX_ITEMS else None
            case (tuple() | list() as items, ast.Mult(), Number(value=int(times))) | (
                Number(value=int(times)),
                ast.Mult(),
                tuple() | list() as items,
            ):
                return items * times if len(items) * times <= MAX_ITEMS else None
        return None

    def bind(self, target: ast.expr, value: object) -> None:
        """Assign to a name, or unpack into several."""
        match target, value:
            case ast.Name(id=name), _:
                self.values[name] = None if name in self._volatile else self.as_bound(name, value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts), tuple() | list() if len(parts) == len(value):
                for part, item in zip(parts, value, strict=True):
                    self.bind(part, item)
            case _:
                self.forget(target)

    def as_bound(self, name: str, value: object) -> object:
        return replace(value, name=name) if isinstance(value, Number) else value

    def forget(self, code: ast.AST) -> None:
        """Drop whatever this code might assign or change."""
        for node in ast.walk(code):
            match node:
                case ast.Name(id=name, ctx=ast.Load()) if name in _DYNAMIC_BUILTINS:
                    raise Unreadable.at(node, f"{name} may change the inputs")
                case ast.Attribute(value=ast.Name(id="torch"), attr=name, ctx=ast.Store()):
                    raise Unreadable.at(node, f"the module replaces torch.{name}")
                case ast.alias(name="*"):
                    self.values.clear()
                case ast.alias():
                    self.values.pop(node.asname or node.name.partition(".")[0], None)
                case (
                    ast.Name(id=name, ctx=ast.Store() | ast.Del())
                    | ast.FunctionDef(name=name)
                    | ast.AsyncFunctionDef(name=name)
                    | ast.ClassDef(name=name)
                    | ast.ExceptHandler(name=str(name))
                    | ast.MatchAs(name=str(name))
                    | ast.MatchMapping(rest=str(name))
                    | ast.MatchStar(name=str(name))
                ):
                    self.values.pop(name, None)
                case ast.Call() | ast.AugAssign() | ast.Subscript(ctx=ast.Store() | ast.Del()):
                    self._invalidate_lists()

    def _invalidate_lists(self) -> None:
        """Mark every list as unknown by making it too long, since any alias may have changed it."""
        while self._lists:
            self._lists.pop()[:] = [None] * (MAX_ITEMS + 1)


def read_constants(module: ast.Module) -> Scope:
    """The constants as they stand once the module has been imported. A `def` stands for its own node."""
    scope = Scope(volatile=frozenset(_declared_global(module.body)))
    for statement in module.body:
        match statement:
            case ast.Assign(targets=targets, value=expression):
                scope.assign(targets, expression)
            case ast.AnnAssign(target=target, value=ast.expr() as expression):
                scope.assign([target], expression)
            case ast.AugAssign(target=ast.Name(id=name) as target) if not isinstance(
                scope.values.get(name), list | None
            ):
                scope.forget(statement.value)
                scope.bind(target, scope.evaluate(ast.BinOp(target, statement.op, statement.value)))
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                scope.values[name] = statement
            case ast.If(
                test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), orelse=[]
            ):
                pass
            case _:
                scope.forget(statement)
    return scope


def _declared_global(statements: list[Any]) -> Iterator[str]:
    """Names that a function may assign at any time. Only statements are visited: `ast.walk` is slow."""
    for statement in statements:
        if isinstance(statement, ast.Global):
            yield from statement.names
        for block in ("body", "orelse", "finalbody", "handlers", "cases"):
            if block in statement._fields:
                yield from _declared_global(getattr(statement, block))


def _number(value: object) -> Number | None:
    if type(value) is int:
        return Number(value) if abs(value) <= _MAX_INTEGER else None
    return Number(value) if type(value) is float and math.isfinite(value) else None


def _calculate(a: float, op: ast.operator, b: float) -> Number | None:
    if type(op) not in _ARITHMETIC or (isinstance(op, ast.Pow | ast.LShift) and b > _MAX_EXPONENT):
        return None
    try:
        return _number(_ARITHMETIC[type(op)](a, b))
    except (ArithmeticError, TypeError, ValueError):
        return None


def _item(sequence: object, index: object) -> object:
    match sequence, index:
        case tuple() | list(), Number(value=int(position)) if -len(sequence) <= position < len(sequence):
            item = sequence[position]
            return Number(item.value) if isinstance(item, Number) else item
    return None
