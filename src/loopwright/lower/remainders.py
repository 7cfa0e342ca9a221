"""A SIMD loop over narrow cells ends with a vector that overlaps the one before.

    for j in range(m):      ->      for j in range(m - m % 32): b[j] = f(a[j])
        b[j] = f(a[j])              for j in range(m - 32, m): b[j] = f(a[j])

Otherwise up to 31 bytes are left to run one by one, which takes longer than ten vectors do. Some
cells are stored twice, with the same value.
"""

from dataclasses import replace

from loopwright.ir.affine import affine, choose, var
from loopwright.ir.code import Code, For, only_if, substituted
from loopwright.ir.expr import names_in
from loopwright.ir.marks import Marks
from loopwright.lower.bands import map_all_bands, straight_line
from loopwright.lower.job import Lowering

_BYTES = 32
_WIDEST_CELL = 2


def overlap_last_vectors(code: Code, job: Lowering) -> Code:
    """A C kernel's text stays one that `opt --prove` can follow."""
    return map_all_bands(code, _loop) if job.destination.hosted else code


def _loop(loop: For) -> Code:
    if (width := _repeatable_width(loop)) is None or width > _WIDEST_CELL:
        return (loop,)
    lanes, trips = _BYTES // width, loop.last - loop.start + 1
    has_rest = (trips > lanes) & (trips % lanes > 0)
    whole = loop.between(loop.start, loop.last - choose(trips > lanes, trips % lanes, affine(0)))
    body = substituted(loop.body, {loop.iterator: loop.last - lanes + 1 + var(loop.iterator)})
    last = replace(loop.between(affine(0), affine(lanes - 1)), body=body)
    return whole, *only_if(has_rest, (last,))


def _repeatable_width(loop: For) -> int | None:
    """The bytes of its widest cell, if it has lanes and an iteration may run twice."""
    marks, body = loop.marks, straight_line(loop.body)
    is_plain = marks == Marks(vector=True, private=marks.private, independent=True)
    if not (body and is_plain) or loop.step != 1 or (loop.last - loop.start).is_constant:
        return None
    written = {each.target.array for each in body} - {each.name for each in marks.private}
    references = [each for statement in body for each in statement.references]
    if any(e.access.lookups or (not e.writes and e.access.array in written) for e in references):
        return None
    moving = (e.access for e in references if loop.iterator in names_in(e.access))
    return max((each.dtype.bytes for each in moving), default=None)
