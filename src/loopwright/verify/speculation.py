"""Statements that may run where the source ran nothing: they cannot trap, whatever they read."""

from loopwright.ir.expr import Access, Call, Cast, Expr, walk
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.program import Program
from loopwright.ir.statement import REDUCTION_OPS, Statement
from loopwright.verify.violations import Defect, Flaw

_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "not")


def is_static(statement: Statement) -> bool:
    """Whether the data decide nothing of what it touches."""
    return statement.guard is None and all(
        reference.access.is_static for reference in statement.references
    )


def is_copy(statement: Statement) -> bool:
    value = statement.value
    return (
        isinstance(value, Access) and value.dtype == statement.target.dtype and is_static(statement)
    )


def is_speculatable(statement: Statement, program: Program) -> bool:
    wraps = statement.update is not None
    return is_static(statement) and not may_trap(statement.value, program, wraps)


def may_trap(value: Expr, program: Program, wraps: bool = False) -> bool:
    """Whether some data could make it fail. In an update, which `wraps`, overflow cannot."""

    def is_partial(part: Expr) -> bool:
        match part:
            case Access():
                return not part.is_static
            case Call(op) if INTRINSICS[op].signature is not None:
                return True
            case _ if program.language == "python":
                return False
            # C leaves much of integer arithmetic undefined.
            case Cast(operand, dtype):
                return operand.dtype.is_inexact and dtype.is_integer
            case Call(op, _, dtype) if not dtype.is_inexact and op not in _COMPARISONS:
                return not (wraps and op in (*REDUCTION_OPS, "sub"))
        return False

    return any(map(is_partial, walk(value)))


def check_lost_guards(source: Program, before: Program, after: Program) -> None:
    """A value that is dead where its guard fails is inlined without the guard. The source reads it
    only where the guard holds, but a statement that an earlier step added may read it anywhere."""
    risky = {
        each.target.array: each
        for each in before.statements
        if each.discards and each.target.array not in after.array and may_trap(each.value, before)
    }
    for old in before.statements if risky else ():
        new = after.statement.get(old.name)
        if new and old.label not in source.statement and not is_speculatable(new, after):
            for array in sorted(old.arrays & risky.keys()):
                raise Defect(Flaw.LOST_GUARD, risky[array], array=array, name=old.label)
