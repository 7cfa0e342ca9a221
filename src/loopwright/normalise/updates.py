"""Spellings of a reduction become updates, which steps may reorder and share out.

    if x > m: m = x             ->    m = max(m, x)
    s = s + x if c else s       ->    if c: s += x
    if c: found = True          ->    found |= c
    found = found or c          ->    found |= c

Each gives the same bits, whatever the NaNs and the signs of zeros.
"""

from dataclasses import replace

from loopwright.ir.affine import TRUE
from loopwright.ir.control import conjunction, control_of, tests_in
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
    names_in,
    walk,
)
from loopwright.ir.program import Program
from loopwright.ir.selection import are_alike, challenge_in
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_


def with_updates(program: Program) -> Program:
    written = program.statements
    # A cell that each iteration sets afresh, as before a clamp, accumulates nothing.
    fresh = {(s.target, s.iterators) for s in written if s.guard is None and _is_plain_store(s)}
    # A flag that is set along with a new best belongs to that selection.
    records = (s for s in written if s.target.dtype != bool_ and _is_plain_store(s))
    selecting = {each.guard for each in records if each.guard and _is_revisited(each)}

    def stays(each: Statement) -> bool:
        is_record = each.target.dtype == bool_ and each.guard in selecting
        return is_record or (each.target, each.iterators) in fresh or not _is_revisited(each)

    statements = tuple(each if stays(each) else _as_update(each, program) for each in written)
    return program if statements == written else replace(program, statements=statements)


def _is_plain_store(statement: Statement) -> bool:
    return statement.target.array not in arrays_read(statement.value)


def extremum(test: Expr, cell: Access, value: Expr) -> Call | None:
    """`value if test else cell` as a minimum or a maximum."""
    found = challenge_in(test, cell)
    if found is None or found.preference.nan_wins or not are_alike(found.value, value):
        return None
    if cell.dtype.is_float and (cell.dtype.bits < 32 or not found.preference.keeps_ties):
        return None
    return Call(found.preference.extremum, (cell, found.value), cell.dtype)


def _as_update(statement: Statement, program: Program) -> Statement:
    cell, array = statement.target, program.array[statement.target.array]
    if array.is_control or array.raises:
        return statement
    guard, value = tests_in(statement.guard), statement.value
    if guard and not control_of(guard[-1], program.array):
        unguarded = replace(statement, guard=conjunction(guard[:-1]), discards=False)
        # A caller's cell may be read-only, or another thread's, where nothing is stored to it.
        is_callers = array.role == "argument"
        if kept := extremum(guard[-1], cell, value):
            return replace(unguarded, value=kept, if_changed=is_callers)
        is_flag = isinstance(value, Const) and value.dtype == bool_ and not statement.discards
        if is_flag and not (cell.indices or is_callers or cell.array in arrays_read(*guard)):
            return replace(unguarded, value=_flagged(cell, guard[-1], value))
    if not isinstance(value, Select):
        return statement
    if combined := _logical(cell, value, is_eager=program.language == "python"):
        return replace(statement, value=combined)
    for test, new, old in _arms(value):
        if old == cell and cell.check == TRUE and cell.array not in arrays_read(test):
            guarded = replace(statement, value=new, guard=conjunction((*guard, test)))
            if guarded.update:
                return replace(guarded, discards=False)
        if old == cell and (kept := extremum(test, cell, new)):
            return replace(statement, value=kept)
    return statement


def _is_revisited(statement: Statement) -> bool:
    """Whether several of its instances may store to one cell."""
    cell = statement.target
    return bool(cell.lookups) or not names_in(cell).issuperset(statement.iterators)


def _arms(choice: Select) -> tuple[tuple[Expr, Expr, Expr], ...]:
    test, then, otherwise = choice.condition, choice.then, choice.otherwise
    return (test, then, otherwise), (logical_not(test), otherwise, then)


def _flagged(cell: Access, test: Expr, value: Expr) -> Expr:
    """`value if test else cell`, for a constant truth value."""
    if value == Const(True, bool_):
        return Call("bitor", (cell, test), bool_)
    return Call("bitand", (cell, logical_not(test)), bool_)


def _logical(cell: Access, value: Select, *, is_eager: bool) -> Expr | None:
    """`or` and `and` with the cell on either side.

    What follows the cell is then evaluated where it was not. Only if the language `is_eager`, so
    that nothing but a check can fail, is that harmless.
    """
    if cell.dtype != bool_:
        return None
    match value:
        case Select(left, Const(True), right):
            op = "bitor"
        case Select(left, right, Const(False)):
            op = "bitand"
        case _:
            return None
    if right == cell and cell.check == TRUE:
        return Call(op, (cell, left), bool_)
    is_safe = all(part.check == TRUE for part in walk(right) if isinstance(part, Access))
    return Call(op, (cell, right), bool_) if left == cell and is_eager and is_safe else None
