"""The teams of threads round loops."""

from loopwright.ir.code import (
    Code,
    For,
    Parallel,
    arrays_written,
    subexpressions,
)
from loopwright.ir.expr import Access
from loopwright.lower.bands import (
    arrays_declared,
    map_all_bands,
)
from loopwright.lower.job import Lowering


def start_teams(code: Code, job: Lowering) -> Code:
    def started(loop: For) -> Code:
        if loop.marks.threads is None:
            return (loop,)
        # Were these shared, the compiler would keep them in memory throughout.
        only_read = outer_scalars(loop, job) - arrays_written(loop.body)
        # Who sets a least work wants threads only where they pay.
        yields = (loop.marks.threads.min_work or 0) > 1
        return (Parallel((loop,), tuple(sorted(only_read)), yields),)

    return map_all_bands(code, started)


def outer_scalars(loop: For, job: Lowering) -> set[str]:
    """The variables of our own that the loop uses, and that are declared outside it."""
    parts = subexpressions(loop.body)
    scalars = {part.array for part in parts if isinstance(part, Access) and not part.indices}
    return {name for name in scalars if not job.is_argument(name)} - arrays_declared((loop,))
