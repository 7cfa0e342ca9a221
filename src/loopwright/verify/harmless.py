"""Statements that may run where the source ran nothing: they cannot trap, whatever they read."""

from dataclasses import replace

from loopwright.ir.affine import TRUE
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, Call, Cast, Expr, walk
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Program
from loopwright.ir.statement import REDUCTION_OPS, Statement

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "not")


def is_plain(statement: Statement) -> bool:
    """Whether the data decide nothing of what it touches."""
    return statement.guard is None and all(
        not reference.access.lookups and reference.access.check == TRUE
        for reference in statement.references
    )


def is_copy(statement: Statement) -> bool:
    value = statement.value
    return (
        isinstance(value, Access) and value.dtype == statement.target.dtype and is_plain(statement)
    )


def is_harmless(statement: Statement, program: Program) -> bool:
    def total(part: Expr) -> bool:
        if isinstance(part, Call) and INTRINSICS[part.op].signature is not None:
            return False
        if program.language == "python":
            return True
        # C leaves much of integer arithmetic undefined. Updates are emitted so that they wrap.
        if isinstance(part, Cast):
            return not (part.value.dtype.is_float and part.dtype.is_integer)
        if isinstance(part, Call) and not part.dtype.is_float and part.op not in _COMPARISONS:
            return statement.update is not None and part.op in (*REDUCTION_OPS, "sub")
        return True

    return is_plain(statement) and all(map(total, walk(statement.value)))


def check_lost_guards(source: Program, before: Program, after: Program) -> None:
    """A value that is dead where its guard fails is inlined without the guard. The source reads it
    only where the guard holds, but a statement that an earlier step added may read it anywhere."""
    risky = {
        each.target.array: each
        for each in before.statements
        if each.discards and each.target.array not in after.array
        if not is_harmless(replace(each, guard=None), before)
    }
    for old in before.statements if risky else ():
        new = after.statement.get(old.name)
        if new and old.label not in source.statement and not is_harmless(new, after):
            for array in sorted(old.arrays & risky.keys()):
                message = f"{old.label} would compute {array} where its guard fails, and might trap"
                raise UnprovenSchedule(message, risky[array].place)
