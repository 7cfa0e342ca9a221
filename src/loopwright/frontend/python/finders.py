"""The reads and tests by which a call finds what a translation has captured, and sees that it is
alike. Python can make them, and so can runtime/finders.c."""

import builtins
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from numbers import Number
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from loopwright.frontend.python.numba.options import dispatcher_semantics, ufunc_semantics

MISSING = object()


class Shortcut(IntEnum):
    """How C may do without an expression. Where that fails, it has Python evaluate it."""

    NONE = 0
    # Reads of the first operand, with the second as the name or the key.
    GLOBAL, CODE, ATTRIBUTE, ITEM, ENTRY, CELL = range(1, 7)
    # Tests of the first against the second.
    IS, TYPE, EQUAL, ALIKE, LENGTH, ARRAY = range(7, 13)


class Variable(NamedTuple):
    """The function is the first. Its arguments follow, and then what each read gives."""

    number: int


class FinderStep(NamedTuple):
    template: str
    # Each is a `Variable` or a constant. A read that is a test too has a third: a list of the
    # value that it is likely to give.
    operands: tuple[object, ...]
    shortcut: Shortcut
    is_test: bool
    # It ends as it did before, unless a module's names or a helper's code have changed.
    is_steady: bool = False


class CaptureFinder:
    """From a function and its arguments to the `wanted` values, or None if a test fails."""

    def __init__(self, arity: int, steps: Sequence[FinderStep], wanted: Sequence[object]) -> None:
        self.arity, self.steps, self.wanted = arity, tuple(steps), tuple(wanted)
        scope = dict(_HELPERS)

        def spelled(operand: object) -> str:
            if isinstance(operand, Variable):
                return f"v{operand.number}"
            scope[name := f"c{len(scope)}"] = operand
            return name

        lines, count = [f"[{', '.join(f'v{n + 1}' for n in range(arity))}] = args"], arity
        for step in steps:
            text = step.template.format(*map(spelled, step.operands))
            count += not step.is_test
            lines.append(f"if not ({text}): return None" if step.is_test else f"v{count} = {text}")
        lines.append(f"return ({''.join(f'{spelled(each)},' for each in wanted)})")
        body = "\n  ".join(("def find(v0, args):\n try:", *lines))
        exec(f"{body}\n except (AttributeError, KeyError): return None", scope)
        self._find: Any = scope.pop("find")

    def __call__(self, function: FunctionType, args: Sequence[Any]) -> tuple[Any, ...] | None:
        found: tuple[Any, ...] | None = self._find(function, args)
        return found

    def __reduce__(self) -> tuple[object, ...]:
        return CaptureFinder, (self.arity, self.steps, self.wanted)


@cache
def evaluator(template: str) -> Callable[..., Any]:
    made: Callable[..., Any] = eval(
        f"lambda x, y=None, z=None: {template.format(*'xyz')}", _HELPERS
    )
    return made


def contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _same(first: Any, second: Any) -> bool:
    """Whether two values are translated alike: 1 differs from 1.0, and 0.0 from -0.0."""
    if type(first) is not type(second):
        return False
    if isinstance(first, CodeType):
        return (first, first.co_filename) == (second, second.co_filename)
    return repr(first) == repr(second) if isinstance(first, Number) else bool(first == second)


def _adopted(value: object, known: list[object]) -> bool:
    """Whether `value` is like the `known` one. If so it takes its place, since one that came from
    the disk is never the very object, and comparing code takes longer than a call."""
    if is_alike := value is known[0] or _same(value, known[0]):
        known[0] = value
    return is_alike


_HELPERS: dict[str, object] = {
    "MISSING": MISSING,
    "BUILTINS": vars(builtins),
    "contents": contents,
    "adopted": _adopted,
    "dispatcher_semantics": dispatcher_semantics,
    "ufunc_semantics": ufunc_semantics,
}
