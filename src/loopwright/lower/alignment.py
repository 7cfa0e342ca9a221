"""Where a SIMD loop's stores begin to fill whole cache lines.

A store that straddles two lines costs as much as two, and compilers seldom peel to avoid it.
"""

from dataclasses import replace
from functools import partial

from loopwright.ir.affine import Affine, var
from loopwright.ir.code import Alignment, Code, For, Item, While, map_bodies
from loopwright.ir.expr import Access, names_in
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.lower.bands import map_iteration, remarked, straight_line
from loopwright.lower.job import CACHE_LINE, Lowering
from loopwright.lower.work import most_trips

# A shorter loop would not make up for the iterations that run one by one.
_FEWEST_LINES = 12
# One of fixed length would also lose its having no remainder, and being written out.
_FEWEST_FIXED_LINES = 40
_WIDEST_PEEL = 16


def align_stores(code: Code, job: Lowering) -> Code:
    return _aligned(code, job, repeats=False)


def _aligned(code: Code, job: Lowering, *, repeats: bool) -> Code:
    """A nest that is parallel throughout passes over its memory once, and waits only for that."""
    made: list[Item] = []
    for item in code:
        if isinstance(item, For) and (item.marks.reductions or item.marks.vector):
            made += _peeled(item, job) if repeats else (item,)
            continue
        in_order = isinstance(item, While) or (isinstance(item, For) and _comes_back(item))
        inside = partial(_aligned, job=job, repeats=repeats or in_order)
        # The loops that threads share as one are all independent.
        if isinstance(item, For) and item.marks.threads:
            made.append(map_iteration(item, inside))
        else:
            made.append(map_bodies(item, inside))
    return tuple(made)


def _comes_back(loop: For) -> bool:
    """Whether an iteration may work on the cells of an earlier one."""
    match loop.body:
        case [For(body=[Statement() as only])] if var(loop.iterator) in only.target.indices:
            own = (each.access for each in only.references)
            return any(each != only.target for each in own if each.array == only.target.array)
    return not loop.marks.independent


def _peeled(loop: For, job: Lowering) -> Code:
    """The iterations before the stores are aligned run one by one, if that is worth it."""
    marks = loop.marks
    is_plain = loop.step == 1 and not (marks.threads or marks.reductions or marks.whole_vectors)
    if not is_plain or (target := _swept(loop)) is None:
        return (loop,)
    lanes, trips = CACHE_LINE // target.dtype.bytes, most_trips(loop)
    # A round takes a whole vector of the narrowest cells, and a peel would leave a long remainder.
    cells = (each.access for s in straight_line(loop.body) for each in s.references)
    widths = (each.dtype.bytes for each in cells if loop.iterator in names_in(each))
    if CACHE_LINE // min(widths) > _WIDEST_PEEL:
        return (loop,)
    fewest = _FEWEST_FIXED_LINES if (loop.last - loop.start).is_constant else _FEWEST_LINES
    if trips is not None and trips < lanes * fewest:
        return (loop,)
    first = tuple(index.substitute({loop.iterator: loop.start}) for index in target.indices)
    if _is_aligned(job.arrays[target.array], first, lanes):
        return (loop,)
    is_long = loop.last - loop.start >= lanes * _FEWEST_LINES - 1
    gap = Alignment(job.fresh(f"{loop.iterator}_peeled"), replace(target, indices=first), is_long)
    start = loop.start + var(gap.name)
    peeled = remarked(loop.between(loop.start, start - 1), vector=False, unroll=1)
    return gap, peeled, loop.between(start, loop.last)


def _is_aligned(array: Array, cell: tuple[Affine, ...], lanes: int) -> bool:
    """Locals start on a cache line."""
    width = array.shape[-1]
    is_whole = array.role == "local" and width is not None and width % lanes == Affine()
    return is_whole and cell[-1] % lanes == Affine()


def _swept(loop: For) -> Access | None:
    """The one row that each iteration certainly writes the next cell of."""
    stores = [each for each in straight_line(loop.body) if each.target.indices]
    if len({each.target for each in stores}) != 1 or stores[0].guard is not None:
        return None
    target = stores[0].target
    *leading, last = target.indices
    fixed = all(loop.iterator not in at.names for at in (*leading, last - var(loop.iterator)))
    return target if fixed and target.is_static else None
