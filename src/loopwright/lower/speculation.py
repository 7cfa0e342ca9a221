"""Tests in a SIMD loop for which gcc has no masks: chains of them, and those round a call.

    if p[i] > 0:                    on = p[i] > 0
        s += log(p[i])      ->      s += pick(on, log(pick(on, p[i], 0.5)), -0.0)

A lane that is off gets an operand that no function is slow on. Where few lanes would be on, the
source's branch is quicker. So the first few iterations of each strip run as in the source, and
decide how its others do.
"""

from dataclasses import replace
from functools import reduce

from loopwright.ir.affine import TRUE, minimum, var
from loopwright.ir.code import Assign, Code, For, If, Item, subexpressions
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Select,
    arrays_read,
    logical_not,
    logical_or,
    operands,
    rewrite,
    walk,
    with_operands,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.halves import opaque
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.marks import Marks
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import bool_, i64
from loopwright.lower.assignments import named
from loopwright.lower.bands import map_all_bands, straight_line
from loopwright.lower.job import Lowering
from loopwright.lower.picks import sure_parts
from loopwright.lower.reductions import must_keep_order

_STRIP, _SAMPLE, _ENOUGH = 512, 8, 2
_HARMLESS_OPERAND = 0.5
_ALWAYS, _NEVER = Const(True, bool_), Const(False, bool_)


def speculate(code: Code, job: Lowering) -> Code:
    def changed(loop: For) -> Code:
        marks, body = loop.marks, straight_line(loop.body)
        if not (marks.vector and body and all(map(is_harmless, subexpressions(loop.body)))):
            return (loop,)
        if any(must_keep_order(each, job) for each in marks.reductions):
            return (loop,)
        calls = {part for part in subexpressions(loop.body) if _is_vector_call(part)}
        if calls <= _sure(body):
            return (replace(loop, body=tuple(_without_branches(e, marks) for e in body)),)
        lanes = _Lanes(job, loop)
        if _always_calls(body):
            return *lanes.before, replace(loop, body=lanes.code)
        return (*lanes.before, _in_strips(loop, lanes.code, job)) if loop.step == 1 else (loop,)

    # Only Python's unchecked subscripts are in bounds whatever the data.
    return map_all_bands(code, changed) if job.runs_for_python else code


def eagerly(expr: Expr) -> Expr:
    """With both sides of each `and` and `or` computed."""

    def one(part: Expr) -> Expr:
        match part:
            case Select(first, second, Const(False)) if part.dtype == bool_:
                return Call("bitand", (first, second), bool_)
            case Select(first, Const(True), second) if part.dtype == bool_:
                return Call("bitor", (first, second), bool_)
        return part

    return rewrite(expr, one)


def _without_branches(statement: Statement, marks: Marks) -> Statement:
    """gcc finds no lanes for a chain of tests, nor for updates of an integer under several."""
    if statement.guard is None:
        return statement
    guard, cell = eagerly(statement.guard), statement.target
    reduces = any(statement.name in each.statements for each in marks.reductions)
    match statement.value:
        case Call(op, (old, term), dtype) if reduces and old == cell and dtype.is_integer:
            nothing = identity("add" if op == "sub" else op, dtype)
            value = Call(op, (cell, pick(guard, term, nothing)), dtype)
            return replace(statement, guard=None, value=value)
    return replace(statement, guard=guard)


def _is_vector_call(part: Expr) -> bool:
    return isinstance(part, Call) and part.op.startswith("vector.") and part.dtype.is_float


def _is_masked_sum(statement: Statement, sums: set[str]) -> bool:
    match statement:
        case Statement(target=cell, guard=guard, value=Call("add" | "sub", (old, _), dtype)):
            return bool(guard) and statement.name in sums and old == cell and dtype.is_float
    return False


def is_harmless(part: Expr) -> bool:
    """Whether it can neither fail nor take long in a lane that is off."""
    match part:
        case Access():
            return not part.lookups and part.check == TRUE
        case Call(op, (first, *_)):
            return not (INTRINSICS[op].signature or INTRINSICS[op].is_scalar_call(first.dtype))
    # A test of the iterators may be what keeps a subscript in bounds.
    return not isinstance(part, Holds)


def _sure(body: list[Statement]) -> set[Expr]:
    return set[Expr]().union(*(sure_parts(each.guard or each.value) for each in body))


def _calls(expr: Expr) -> Expr:
    """Whether computing it calls a function."""
    if _is_vector_call(expr):
        return _ALWAYS
    parts = [_calls(each) for each in operands(expr)]
    if isinstance(expr, Select):
        in_test, then, otherwise = parts
        parts = [in_test, then if then == otherwise else Select(expr.condition, then, otherwise)]
    some = [each for each in parts if each != _NEVER] or [_NEVER]
    return _ALWAYS if _ALWAYS in some else reduce(logical_or, some)


def _makes_call(statement: Statement) -> Expr:
    guard, value = statement.guard, statement.value
    return _calls(value if guard is None else Select(guard, value, Const(0, value.dtype)))


def _always_calls(body: list[Statement]) -> bool:
    """Whether each iteration calls some function, whichever way its tests go."""
    guards = {each.guard for each in body if each.guard and _calls(each.value) == _ALWAYS}
    return _ALWAYS in map(_makes_call, body) or any(logical_not(e) in guards for e in guards)


def _has_other_arm(statement: Statement, later: list[Statement]) -> bool:
    """Whether the next to use its array stores to its cell just where this one does not."""
    assert statement.guard is not None
    array, tested = statement.target.array, arrays_read(statement.guard)
    for each in later if array not in tested else ():
        if array in each.arrays:
            is_opposite = (each.target, each.guard) == (
                statement.target,
                logical_not(statement.guard),
            )
            return is_opposite and array not in arrays_read(each.value)
        if each.target.array in tested:
            break
    return False


class _Lanes:
    """The statements as `code` with no call under a test."""

    def __init__(self, job: Lowering, loop: For) -> None:
        self._job, self._code = job, list[Item]()
        sums = {name for each in loop.marks.reductions for name in each.statements}
        self.before: list[Item] = []
        # For a cell, what earlier statements have left to a later one to add or to store.
        self._pending: dict[Access, Expr] = {}
        body, private = straight_line(loop.body), {each.name for each in loop.marks.private}
        for number, statement in enumerate(body):
            cell, later = statement.target, body[number + 1 :]
            on = statement.guard and self._named(
                "is_on", eagerly(self._value(statement.guard, None))
            )
            value = self._value(statement.value, on)
            if on and _is_masked_sum(statement, sums):
                is_last = not any(e.target == cell and _is_masked_sum(e, sums) for e in later)
                self._add(statement, on, value, is_last=is_last)
            elif not on or statement.name in sums or not can_pick(cell.dtype.real):
                self._code.append(replace(statement, guard=on, value=value))
            elif cell in self._pending or cell.array in private:
                value = pick(on, value, self._pending.pop(cell, cell))
                self._code.append(replace(statement, guard=None, value=value))
            elif _has_other_arm(statement, later):
                self._pending[cell] = self._named("stored", value)
            else:
                self._store(statement, on, value)
        self.code: Code = tuple(self._code)

    def _add(self, statement: Statement, on: Expr, value: Expr, *, is_last: bool) -> None:
        """A sum takes an iteration's terms at once, since each addition waits for the last."""
        assert isinstance(value, Call)
        cell, term = statement.target, value.args[1]
        term = term if value.op == "add" else Call("neg", (term,), term.dtype)
        term = pick(on, term, Const(-0.0, term.dtype))
        if cell in self._pending:
            term = Call("add", (self._pending.pop(cell), term), term.dtype)
        if is_last:
            total = Call("add", (cell, term), term.dtype)
            self._code.append(replace(statement, guard=None, value=total))
        else:
            self._pending[cell] = self._named("term", term)

    def _store(self, statement: Statement, on: Expr, value: Expr) -> None:
        """gcc would move the calls back under a test, unless that seems to need their results."""
        if any(map(_is_vector_call, subexpressions(tuple(self._code)))):
            value = self._named("stored", value)
            declared, always = named("always", Cast(opaque(Const(1, i64)), bool_), self._job)
            self.before += declared
            is_set = Call("ne", (value, Const(0, value.dtype)), bool_)
            on = Call("bitand", (on, Call("bitor", (always, is_set), bool_)), bool_)
        self._code.append(replace(statement, guard=on, value=value))

    def _named(self, wanted: str, value: Expr) -> Access:
        declared, variable = named(wanted, value, self._job)
        self._code += declared
        return variable

    def _value(self, expr: Expr, on: Expr | None) -> Expr:
        if isinstance(expr, Select) and any(map(_is_vector_call, walk(expr))):
            test = self._named("holds", self._value(expr.condition, on))
            arms = (
                self._value(arm, outcome if on is None else Call("bitand", (on, outcome), bool_))
                for arm, outcome in ((expr.then, test), (expr.otherwise, logical_not(test)))
            )
            return pick(test, *arms) if can_pick(expr.dtype.real) else Select(test, *arms)
        parts = tuple(self._value(each, on) for each in operands(expr))
        if on is None or not _is_vector_call(expr):
            return with_operands(expr, parts)
        spare = Const(_HARMLESS_OPERAND, expr.dtype)
        parts = tuple(e if isinstance(e, Const) else pick(on, e, spare) for e in parts)
        return self._named("result", with_operands(expr, parts))


def _in_strips(loop: For, lanes: Code, job: Lowering) -> For:
    strip = job.fresh(f"{loop.iterator}_strip")
    declared, count = named("calls", Const(0, i64), job)
    rest, end = var(strip) + _SAMPLE, var(strip) + _STRIP - 1
    others = loop.between(rest, minimum(loop.last, end))
    counting: list[Item] = []
    for statement in straight_line(loop.body):
        if (test := _makes_call(statement)) != _NEVER:
            counting.append(If(test, (Assign(count, Call("add", (count, Const(1, i64)), i64)),)))
        counting.append(statement)
    private = loop.marks.private
    marks = Marks(vector=True, independent=True, private=private, reductions=loop.marks.reductions)
    sample = loop.between(var(strip), minimum(loop.last, rest - 1))
    body = (
        *declared,
        replace(sample, body=tuple(counting), marks=Marks(private=private)),
        If(
            Call("ge", (count, Const(_ENOUGH, i64)), bool_),
            (replace(others, body=lanes, marks=marks),),
            (replace(others, marks=Marks(private=private)),),
        ),
    )
    strips = For.over(strip, loop.start, loop.last, _STRIP, body)
    shared = replace(loop.marks, vector=False, private=(), unroll=1)
    return replace(strips, marks=shared if shared.threads else Marks())
