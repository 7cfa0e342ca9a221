"""SIMD loops of constant length, written with the compiler's vector types.

Left to themselves, compilers often fail to keep a register tile in registers. Only arithmetic that
vector types do exactly as scalars is written this way; the rest keeps `omp simd`.
"""

from collections.abc import Callable

from loopwright.emit.context import Context
from loopwright.emit.text import Text, called, infix, prefix
from loopwright.ir.affine import TRUE, var
from loopwright.ir.expr import Access, Call, Expr, names_in, operands
from loopwright.ir.nest import For
from loopwright.ir.statement import Statement
from loopwright.ir.types import DType

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# The widest vectors there are. A loop that fills some of these also fills narrower ones.
_VECTOR_BYTES = 64
_MOST_VECTORS = 8


def vector_type(loop: For, context: Context) -> DType | None:
    """The type of the lanes, if the loop is a whole number of vectors of plain arithmetic."""
    span = loop.last - loop.first
    if len(loop.body) != 1 or not isinstance(statement := loop.body[0], Statement):
        return None
    dtype = statement.target.dtype
    if not span.is_constant or loop.step != 1 or loop.private or loop.reductions:
        return None
    count, spare = divmod((span.constant + 1) * dtype.bytes, _VECTOR_BYTES)
    fits = dtype.is_float and dtype.bits >= 32 and not spare and 0 < count <= _MOST_VECTORS
    plain = statement.guard is None and all(r.access.check == TRUE for r in statement.references)
    sides = statement.target, statement.value
    moves = all(loop.variable in names_in(side) for side in sides)
    lanewise = all(_is_lanewise(side, loop.variable, context) for side in sides)
    return dtype if fits and plain and moves and lanewise else None


def _is_lanewise(expr: Expr, lane: str, context: Context) -> bool:
    if lane not in names_in(expr):
        return True
    if isinstance(expr, Access):
        *leading, last = expr.indices
        fixed = all(lane not in index.names for index in (*leading, last - var(lane)))
        return fixed and not expr.lookups and expr.array in context.contiguous
    arithmetic = isinstance(expr, Call) and (expr.op in _SYMBOLS or expr.op == "neg")
    return arithmetic and all(_is_lanewise(arg, lane, context) for arg in operands(expr))


def vector_statement(loop: For, macro: str, scalar: Callable[[Expr], Text]) -> str:
    """The loop's statement for a whole vector. `macro` turns a cell into the vector from there."""

    def spelled(expr: Expr) -> Text:
        if loop.variable not in names_in(expr):
            return scalar(expr)
        match expr:
            case Call("neg", (value,)):
                return prefix("-", spelled(value))
            case Call(op, (left, right)):
                return infix(spelled(left), _SYMBOLS[op], spelled(right))
        return called(macro, scalar(expr))

    (statement,) = loop.body
    assert isinstance(statement, Statement)
    return f"{spelled(statement.target)} = {spelled(statement.value)};"
