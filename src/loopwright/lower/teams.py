"""The teams of threads round loops, and what keeps the code in them as fast as outside."""

from loopwright.ir.code import Code, For, Outlined, Parallel, arrays_written, expressions, items
from loopwright.ir.expr import Access, walk
from loopwright.lower.bands import (
    arrays_declared,
    band,
    has_loops,
    map_all_bands,
    map_iteration,
)
from loopwright.lower.job import Lowering


def start_teams(code: Code, job: Lowering) -> Code:
    def started(loop: For) -> Code:
        if loop.marks.threads is None:
            return (loop,)
        # Were these shared, the compiler would keep them in memory throughout.
        only_read = _outer_scalars(loop, job) - arrays_written(loop.body)
        # Who sets a least work wants threads only where they pay.
        yields = (loop.marks.threads.min_work or 0) > 1
        return (Parallel((loop,), tuple(sorted(only_read)), yields),)

    return map_all_bands(code, started)


def outline_iterations(code: Code, job: Lowering) -> Code:
    """OpenMP makes compilers forget `restrict`, and the parameters of a function remind them."""

    def outlined(loop: For) -> Code:
        marks, last = loop.marks, band(loop)[-1]
        if marks.threads is None or marks.vector or marks.reductions or not has_loops(last.body):
            return (loop,)
        if _outer_scalars(loop, job) & arrays_written(loop.body):
            return (loop,)
        return (map_iteration(loop, lambda body: (Outlined(last.iterator, body),)),)

    return code if job.destination.embedded else map_all_bands(code, outlined)


def _outer_scalars(loop: For, job: Lowering) -> set[str]:
    """The variables of our own that the loop uses, and that are declared outside it."""
    parts = (part for item in items(loop.body) for each in expressions(item) for part in walk(each))
    scalars = {part.array for part in parts if isinstance(part, Access) and not part.indices}
    return {name for name in scalars if not job.is_argument(name)} - arrays_declared((loop,))
