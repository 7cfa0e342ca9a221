"""Short loops written out, so that their subscripts are constants."""

from dataclasses import replace

from loopwright.ir.affine import Substitution, var
from loopwright.ir.code import Code, For, If, Item, only_if, substituted
from loopwright.ir.expr import Holds, names_in, substitute, walk
from loopwright.ir.statement import Statement
from loopwright.lower.bands import map_all_bands, map_bands, remarked, straight_line
from loopwright.lower.job import Lowering
from loopwright.lower.vectors import is_whole_vectors

# In statements.
_LONGEST_WRITTEN_OUT = 32
_FEW_STATEMENTS = 2
_COPIES = 4


def unroll(code: Code, job: Lowering) -> Code:
    code = unrolled(map_all_bands(code, lambda loop: (_left_to_the_compiler(loop, job),)), {})
    # No rule has seen to the source's short loops, and a sum in one keeps the nest scalar.
    is_due = job.destination.small_calls and not job.program.has_controls
    return short_loops_unrolled(code) if is_due else code


def _left_to_the_compiler(loop: For, job: Lowering) -> For:
    """The rows of a register tile differ only in a number, and a pragma does as well as copies."""
    match loop.body:
        case [For() as row] if row.marks.vector and is_whole_vectors(row, job):
            return remarked(loop, stays_rolled=True)
    return loop


def short_loops_unrolled(code: Code) -> Code:
    """As compilers do unasked with a small nest of constant length."""

    def written_out(loop: For) -> Code:
        body = straight_line(loop.body)
        if not body or loop.marks.private:
            return (loop,)
        copies = unrolled((remarked(loop, unroll=_LONGEST_WRITTEN_OUT // len(body) or 1),), {})
        return copies if straight_line(copies) else (loop,)

    return map_all_bands(code, written_out)


def unroll_light_loops(code: Code, job: Lowering) -> Code:
    """A histogram, a gather, a store down a column or a recurrence along a table has no vectors,
    and spends as long on its loop as on its body."""
    sizes = {size.name for size in job.program.sizes}

    def marked(loop: For) -> Code:
        body, marks = straight_line(loop.body), loop.marks
        is_plain = marks.unroll == 1 and not marks.concurrent and 0 < len(body) <= _FEW_STATEMENTS
        # Bounds from data, as of sparse rows, mostly make short loops.
        is_long = (span := loop.last - loop.start).terms and span.names <= sizes
        return (remarked(loop, unroll=_copies(body, loop)) if is_plain and is_long else loop,)

    def with_one_column(nest: For) -> Code:
        """A table of one column is a chain down its rows, which needs no inner loop."""
        match new := map_all_bands((nest,), marked):
            case [For(body=[For() as row])] if row not in nest.body and not row.marks.private:
                column = replace(nest, body=substituted(row.body, {row.iterator: row.start}))
                return only_if(row.last.equals(row.start), (column,), new)
        return new

    if job.program.language != "python":
        return code
    if job.destination.small_calls:
        return map_bands(code, with_one_column)
    return map_all_bands(code, marked)


def _copies(body: list[Statement], loop: For) -> int:
    lookups = (e for s in body for each in s.references for e in each.access.lookups)
    if any(loop.iterator in names_in(each) for each in lookups):
        return _COPIES
    first, *others = body
    is_column = any(loop.iterator in at.names for at in first.target.indices[:-1])
    if is_column and not others and first.update is None:
        return _COPIES
    return 2 if any(_reads_back(each, loop) for each in body) else 1


def _reads_back(statement: Statement, loop: For) -> bool:
    """Whether it reads the cell of a table that it stored in the iteration before."""
    cell = statement.target
    before = substitute(cell, {loop.iterator: var(loop.iterator) - loop.step})
    return len(cell.indices) > 1 and before != cell and before in walk(statement.value)


def unrolled(code: Code, values: Substitution, *, grouped: bool = False) -> Code:
    """`code` with `values` substituted, and each loop that is no longer than its mark unrolled."""
    result: list[Item] = []
    for item in code:
        match item:
            case If(Holds(condition), then, otherwise):
                arms = unrolled(then, values), unrolled(otherwise, values)
                result += only_if(condition.substitute(values), *arms)
            case For():
                result += _loop(item, values, grouped)
            case _:
                result += substituted((item,), values) if values else (item,)
    return tuple(result)


def _loop(item: For, values: Substitution, grouped: bool) -> Code:
    first, last, marks = item.start.substitute(values), item.last.substitute(values), item.marks
    span = last - first
    trips = max(span.constant // item.step + 1, 0)
    stays = grouped or marks.is_grouping or marks.concurrent or marks.unroll == 1
    if stays or marks.stays_rolled or not span.is_constant or trips > marks.unroll:
        body = unrolled(item.body, values, grouped=marks.parts is not None)
        return (replace(item.between(first, last), body=body),)
    copies = ({**values, item.iterator: first + trip * item.step} for trip in range(trips))
    return tuple(part for each in copies for part in unrolled(item.body, each))
