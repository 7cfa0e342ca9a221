"""SIMD loops of constant length, written with the compiler's vector types.

Left to themselves, compilers often fail to keep a register tile in registers. Only arithmetic that
vector types do exactly as scalars is written this way; the rest keeps `omp simd`.
"""

from functools import partial

from loopwright.ir.affine import TRUE, affine, var
from loopwright.ir.code import Code, For, only_if
from loopwright.ir.expr import Access, Call, Expr, names_in, operands
from loopwright.ir.statement import Statement
from loopwright.lower.bands import arrays_used, map_all_bands, map_bands, map_iteration, remarked
from loopwright.lower.job import Lowering
from loopwright.lower.work import most_trips

_ARITHMETIC = ("add", "sub", "mul", "div", "neg")
# The widest vectors there are. A loop that fills some of these also fills narrower ones.
_VECTOR_BYTES = 64
_MOST_VECTORS = 8


def use_vector_types(code: Code, job: Lowering) -> Code:
    def typed(reduced: frozenset[str], loop: For) -> Code:
        # Their updates are still to be rewritten, perhaps as atomic ones.
        reduced |= {each.array for each in loop.marks.reductions}
        if loop.marks.vector and loop.marks.threads is None and is_whole_vectors(loop, job):
            return (remarked(loop, whole_vectors=reduced.isdisjoint(arrays_used(loop.body))),)
        return (map_iteration(loop, lambda body: map_bands(body, partial(typed, reduced))),)

    return map_bands(code, partial(typed, frozenset()))


def set_whole_runs_apart(code: Code, job: Lowering) -> Code:
    """A row of a packed panel is copied in runs, of which only the last may be short. With one
    loop for both kinds, each run would cost a call of `memmove`."""

    def parted(loop: For) -> Code:
        if not loop.marks.vector or loop.marks.threads or not (trips := most_trips(loop)):
            return (loop,)
        whole = loop.between(loop.start, loop.start + trips - 1)
        match loop.body:
            case [Statement(target=cell)] if loop.last != whole.last and loop.step == 1:
                panel = job.arrays[cell.array]
                if panel.role == "local" and panel.shape[2:] == (affine(trips),):
                    return only_if(loop.last >= whole.last, (whole,), (loop,))
        return (loop,)

    return map_all_bands(code, parted)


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
