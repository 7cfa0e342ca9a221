"""What is left of each statement becomes an assignment."""

from dataclasses import replace

from loopwright.ir.code import Alloc, Assign, Code, If, Item
from loopwright.ir.expr import Access, Call, Expr, cast
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def make_assignments(code: Code, job: Lowering) -> Code:
    def assignment(item: Item) -> Code:
        if not isinstance(item, Statement):
            return (item,)
        assert item.guard is None
        # A survey's results are variables of its own.
        is_shared = job.is_argument(item.target.array) and not job.destination.surveys
        if item.if_changed and is_shared:
            assert isinstance(item.value, Call)
            if isinstance(term := item.value.args[1], Access) and not term.indices:
                return (improved(item.target, item.value.op, term),)
            declared, candidate = named("candidate", term, job)
            return *declared, improved(item.target, item.value.op, candidate)
        wraps = item.update is not None and item.name not in job.in_order
        return (Assign(item.target, item.value, item.place, wraps=wraps),)

    return map_items(code, assignment)


def named(wanted: str, value: Expr, job: Lowering) -> tuple[Code, Access]:
    """A scalar that holds the value, and its declaration."""
    name = job.fresh(wanted)
    job.arrays[name] = Array(name, value.dtype, (), "local")
    return (Alloc(job.arrays[name], value),), Access(name, value.dtype)


def updating(store: Assign, op: str, total: Access, term: Expr) -> Assign:
    """`total op= term`, in the place of `store`."""
    value = Call(op, (total, cast(term, total.dtype)), total.dtype)
    return replace(store, target=total, value=value, wraps=True)


def improved(cell: Access, op: str, candidate: Access) -> If:
    """`cell = min(cell, candidate)`, or `max`, with no store unless that changes the cell."""
    wins = Call("lt" if op == "min" else "gt", (candidate, cell), bool_)
    return If(wins, (Assign(cell, candidate),))
