"""Which `while` loops look like counted ones: `while i < n and more: ...; i += 1`.

Translation confirms it: every iteration must move the counter by the step, and leave the limit.
"""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from loopwright.frontend.python.syntax import assigned_names, own_nodes

# Whether the left side must be the less (1) or the greater (-1), and whether it may be equal.
_COMPARISONS: dict[type[ast.cmpop], tuple[int, bool]] = {
    ast.Lt: (1, False),
    ast.LtE: (1, True),
    ast.Gt: (-1, False),
    ast.GtE: (-1, True),
}
_PURE_FUNCTIONS = frozenset(("len", "min", "max", "abs", "int"))


@dataclass(frozen=True)
class CountedWhile:
    """It runs while `counter + offset` has not passed `limit`, and the `other_tests` hold."""

    counter: ast.Name
    step: int
    offset: ast.expr
    limit: ast.expr
    inclusive: bool
    other_tests: tuple[ast.expr, ...]


def as_counted(loop: ast.While) -> CountedWhile | None:
    match loop.test:
        case ast.BoolOp(ast.And(), [first, *others]):
            pass
        case first:
            others = []
    match first:
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            direction, inclusive = _COMPARISONS[type(op)]
        case _:
            return None
    assigned = assigned_names(*loop.body).keys()
    for moving, limit, sign in ((left, right, direction), (right, left, -direction)):
        for counter, offset in _sums(moving):
            step = next(_steps(loop, counter.id), 0)
            parts = own_nodes(offset, limit)
            if step * sign > 0 and all(_is_invariant(part, assigned) for part in parts):
                return CountedWhile(counter, step, offset, limit, inclusive, tuple(others))
    return None


def _sums(node: ast.expr) -> Iterator[tuple[ast.Name, ast.expr]]:
    """The ways to read it as a variable plus an offset."""
    match node:
        case ast.Name():
            yield node, ast.copy_location(ast.Constant(0), node)
        case ast.BinOp(ast.Name() as name, ast.Sub(), offset):
            yield name, ast.copy_location(ast.UnaryOp(ast.USub(), offset), offset)
        case ast.BinOp(left, ast.Add(), right):
            pairs = (left, right), (right, left)
            yield from ((name, offset) for name, offset in pairs if isinstance(name, ast.Name))


def _steps(loop: ast.While, name: str) -> Iterator[int]:
    for node in own_nodes(*loop.body):
        match node:
            case ast.AugAssign(ast.Name(target), op, ast.Constant(int(step))) | ast.Assign(
                [ast.Name(target)], ast.BinOp(ast.Name(), op, ast.Constant(int(step)))
            ) if target == name and isinstance(op, ast.Add | ast.Sub):
                yield int(step) if isinstance(op, ast.Add) else -step


def _is_invariant(node: ast.AST, assigned: Collection[str]) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id in _PURE_FUNCTIONS
    return not (isinstance(node, ast.Name) and node.id in assigned)
