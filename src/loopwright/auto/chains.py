"""How long an iteration of a generated loop waits for the one before."""

from loopwright.auto.costs import least_latency
from loopwright.ir.code import For
from loopwright.ir.expr import Access, Call, Expr, operands
from loopwright.ir.statement import Statement


def chains_in(statements: list[Statement], loop: For) -> dict[Access, int]:
    """For each cell that waits for the iteration before, how many cycles it does."""
    targets: dict[Access, None] = {}
    reads: set[Access] = set()
    for each in statements:
        # What the same iteration has stored does not come from the one before.
        reads.update(r.access for r in each.references[:-1] if r.access not in targets)
        targets[each.target] = None
    carried = (t for t in targets if any(_is_carried(read, t, loop) for read in reads))
    return {target: n for target in carried if (n := _chain(target, statements, loop))}


def _is_carried(read: Access, target: Access, loop: For) -> bool:
    """Whether it may be what an iteration shortly before stored there."""
    if read.array != target.array or read.lookups:
        return False
    gaps = [a - b for a, b in zip(read.indices, target.indices, strict=False)]
    moves = [each.coefficient(loop.iterator) * loop.step for each in target.indices]
    if not all(gap.is_constant for gap in gaps):
        return False
    pairs = zip(gaps, moves, strict=False)
    return all(gap.constant == -move for gap, move in pairs)


def _chain(target: Access, statements: list[Statement], loop: For) -> int:
    """The cycles from what the iteration before stored there to what this one does."""
    # For what this iteration has stored, how long after that it is ready, if it waits for that.
    ready: dict[Access, int | None] = {}

    def after(expr: Expr) -> int | None:
        if isinstance(expr, Access):
            return ready.get(expr, 0 if _is_carried(expr, target, loop) else None)
        waits = [n for part in operands(expr) if (n := after(part)) is not None]
        return (
            max(waits) + (least_latency(expr) if isinstance(expr, Call) else 0) if waits else None
        )

    for each in statements:
        ready[each.target] = after(each.value)
    return ready[target] or 0
