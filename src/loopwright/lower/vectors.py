"""SIMD loops of constant length, written with the compiler's vector types.

Left to themselves, compilers often fail to keep a register tile in registers. Only arithmetic that
vector types do exactly as scalars is written this way; the rest keeps `omp simd`.
"""

from loopwright.ir.affine import TRUE, var
from loopwright.ir.code import Code, For
from loopwright.ir.expr import Access, Call, Expr, names_in, operands
from loopwright.ir.statement import Statement
from loopwright.lower.bands import map_bands, map_iteration, remarked
from loopwright.lower.job import Lowering

_ARITHMETIC = ("add", "sub", "mul", "div", "neg")
# The widest vectors there are. A loop that fills some of these also fills narrower ones.
_VECTOR_BYTES = 64
_MOST_VECTORS = 8


def use_vector_types(code: Code, job: Lowering) -> Code:
    def typed(loop: For) -> Code:
        if loop.marks.reductions:
            return (loop,)
        if loop.marks.vector and loop.marks.threads is None and is_whole_vectors(loop, job):
            return (remarked(loop, whole_vectors=True),)
        return (map_iteration(loop, lambda body: map_bands(body, typed)),)

    return map_bands(code, typed)


def is_whole_vectors(loop: For, job: Lowering) -> bool:
    """Whether the loop is a whole number of vectors of plain arithmetic."""
    span = loop.last - loop.start
    if len(loop.body) != 1 or not isinstance(statement := loop.body[0], Statement):
        return False
    dtype = statement.target.dtype
    if not span.is_constant or loop.step != 1 or loop.marks.private:
        return False
    count, spare = divmod((span.constant + 1) * dtype.bytes, _VECTOR_BYTES)
    fits = dtype.is_float and dtype.bits >= 32 and not spare and 0 < count <= _MOST_VECTORS
    plain = statement.guard is None and all(r.access.check == TRUE for r in statement.references)
    sides = statement.target, statement.value
    moves = all(loop.iterator in names_in(side) for side in sides)
    lanewise = all(_is_lanewise(side, loop.iterator, job) for side in sides)
    return fits and plain and moves and lanewise


def _is_lanewise(expr: Expr, lane: str, job: Lowering) -> bool:
    if lane not in names_in(expr):
        return True
    if isinstance(expr, Access):
        *leading, last = expr.indices
        fixed = all(lane not in index.names for index in (*leading, last - var(lane)))
        return fixed and not expr.lookups and expr.array not in job.destination.strided
    arithmetic = isinstance(expr, Call) and expr.op in _ARITHMETIC
    return arithmetic and all(_is_lanewise(arg, lane, job) for arg in operands(expr))
