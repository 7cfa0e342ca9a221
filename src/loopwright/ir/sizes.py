"""Sizes that are computed from other sizes, such as a product."""

from collections.abc import Callable, Mapping
from typing import Any

from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Holds, Index, Select, names_in, walk
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Extent, Program

# A larger integer is a seed or a hash, and no use in a bound.
LARGEST_SIZE = 2**46


def _formulas(program: Program) -> dict[str, Expr]:
    """A size that is read from memory can be anything, so it has no formula."""
    return {
        size.name: size.value
        for size in program.sizes
        if size.value is not None and not isinstance(size.value, Extent)
        if not any(isinstance(part, Access) for part in walk(size.value))
    }


def sizes_behind(program: Program) -> list[str]:
    """The free sizes that others are computed from."""
    formulas = _formulas(program)
    return sorted({name for each in formulas.values() for name in names_in(each)} - {*formulas})


def derived_values(program: Program, sizes: dict[str, int]) -> dict[str, int]:
    """What the computed sizes come to, given the free ones."""
    derived: dict[str, int] = {}
    for name, formula in _formulas(program).items():
        derived[name] = int(evaluate(formula, sizes | derived))
    return derived


def evaluate(
    expr: Expr, sizes: Mapping[str, int], read: Callable[[Access], Any] | None = None
) -> Any:
    """The value of a size's expression, as a NumPy scalar. `read` gives what is in memory."""
    match expr:
        case Const(value, dtype):
            return dtype(value)
        case Index(value):
            return expr.dtype((value.evaluate(sizes) + 2**63) % 2**64 - 2**63)
        case Holds(condition):
            return expr.dtype(condition.evaluate(sizes))
        case Cast(value, dtype):
            return dtype(evaluate(value, sizes, read))
        case Call(op, args):
            return INTRINSICS[op](*(evaluate(arg, sizes, read) for arg in args))
        case Select(condition, then, otherwise):
            return evaluate(then if evaluate(condition, sizes, read) else otherwise, sizes, read)
        case Access():
            assert read is not None
            return read(expr)
