"""The body of a SIMD loop with masks for its tests, and when it may have them.

    if p[i] > 0:                    on = p[i] > 0
        s += log(p[i])      ->      s += pick(on, log(pick(on, p[i], 0.5)), -0.0)

A lane that is off gets an operand that no function is slow on.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

from loopwright.ir.code import Code, For, Item, items, subexpressions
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
    operands,
    rewrite,
    walk,
    with_operands,
)
from loopwright.ir.intrinsics import INTRINSICS
from loopwright.ir.intrinsics.fast import is_vector_call
from loopwright.ir.intrinsics.halves import opaque
from loopwright.ir.intrinsics.pick import can_pick, pick
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import bool_, i64
from loopwright.lower.assignments import named
from loopwright.lower.bands import straight_line
from loopwright.lower.job import Lowering

# The operations that cost less than the branch which would skip them.
CHEAP = {"add", "sub", "mul", "neg", "abs", "min", "max", "bitand", "bitor", "bitxor", "shl", "shr"}
CHEAP |= {"not", "lt", "le", "gt", "ge", "eq", "ne", "isnan"}
CHEAP |= {"lw.pick", "lw.scalar_pick", "lw.blend_lt", "lw.blend_le"}
_HARMLESS_OPERAND = 0.5
_FEW_TESTS, _MOST_TESTS = 2, 8


def is_harmless(part: Expr) -> bool:
    """In Python, whether it can neither fail nor take long in a lane that is off. An unchecked
    subscript is in bounds whatever the data."""
    match part:
        case Access():
            return part.is_static
        case Call(op, (first, *_)):
            return not (INTRINSICS[op].signature or INTRINSICS[op].is_scalar_call(first.dtype))
    # A test of the iterators may be what keeps a subscript in bounds.
    return not isinstance(part, Holds)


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


def one_holds(tests: Collection[Expr]) -> bool:
    """Whether they cover all cases, as the arms of `if`, `elif` and `else` do."""

    def atoms(test: Expr) -> set[Expr]:
        is_logic = isinstance(test, Select) or (isinstance(test, Call) and test.op == "not")
        if is_logic and all(each.dtype == bool_ for each in operands(test)):
            return set[Expr]().union(*map(atoms, operands(test)))
        return set() if isinstance(test, Const) else {test}

    def holds(test: Expr, given: dict[Expr, bool]) -> bool:
        match test:
            case _ if test in given:
                return given[test]
            case Select(condition, then, otherwise):
                return holds(then if holds(condition, given) else otherwise, given)
            case Const(value):
                return bool(value)
        return not holds(operands(test)[0], given)

    free = list(set[Expr]().union(*map(atoms, tests)))
    cases = (dict(zip(free, e, strict=True)) for e in product((False, True), repeat=len(free)))
    return len(free) <= _MOST_TESTS and all(any(holds(e, case) for e in tests) for case in cases)


def reduced(loop: For) -> set[str]:
    """The statements that take part in its reductions."""
    return {name for each in loop.marks.reductions for name in each.statements}


def all_reduced(code: Code) -> set[str]:
    return {name for item in items(code) if isinstance(item, For) for name in reduced(item)}


def is_masked_sum(statement: Statement, loop: For) -> bool:
    """Whether it adds a real under a test."""
    match statement:
        case Statement(target=cell, guard=guard, value=Call("add" | "sub", (old, _), dtype)):
            is_sum = statement.name in reduced(loop) and old == cell
            return bool(guard) and is_sum and dtype.is_float
    return False


def added(total: Call) -> Expr:
    """The term of a sum or a difference."""
    return total.args[1] if total.op == "add" else Call("neg", total.args[1:], total.dtype)


def with_arms_joined(body: Sequence[Statement], loop: For) -> list[Statement]:
    """Where both arms of a test add to one sum, it takes the term that the test picks."""
    made: list[Statement] = []
    for each in body:
        match made[-1:], each.value:
            case [Statement(guard=test, value=Call() as one) as first], Call() as other if (
                test
                and (each.target, each.guard) == (first.target, logical_not(test))
                and is_masked_sum(first, loop)
                and is_masked_sum(each, loop)
            ):
                term = Select(eagerly(test), added(one), added(other))
                total = Call("add", (first.target, term), term.dtype)
                made[-1] = replace(first, guard=None, value=total)
            case _:
                made.append(each)
    return made


def without_branches(statement: Statement, loop: For) -> Statement:
    """Its test as one mask, with which a reduction of integers picks its term."""
    if statement.guard is None:
        return statement
    guard, cell = eagerly(statement.guard), statement.target
    match statement.value:
        case Call(op, (old, term), dtype) if old == cell and dtype.is_integer:
            if statement.name in reduced(loop):
                nothing = identity("add" if op == "sub" else op, dtype)
                value = Call(op, (cell, pick(guard, term, nothing)), dtype)
                return replace(statement, guard=None, value=value)
        case Call("bitor", (old, test), dtype) if old == cell and dtype == bool_:
            if statement.name in reduced(loop):
                raised = Call("bitand", (guard, test), bool_)
                return replace(statement, guard=None, value=Call("bitor", (cell, raised), bool_))
    return replace(statement, guard=guard)


def with_variables_picked(body: Sequence[Statement], loop: For) -> tuple[Statement, ...]:
    """If tests set an iteration's own variables more than once, gcc threads the jumps between them
    into a tree that has no vectors."""
    own = {Access(each.name, each.dtype) for each in loop.marks.private if can_pick(each.dtype)}
    chosen = [each for each in body if each.guard and each.target in own]
    if len({each.guard for each in chosen}) <= _FEW_TESTS:
        return tuple(body)

    def unguarded(store: Statement) -> Statement:
        return replace(store, guard=None) if _is_one_arms(store, body) else _picked(store)

    return tuple(unguarded(each) if each in chosen else each for each in body)


def _is_one_arms(store: Statement, body: Sequence[Statement]) -> bool:
    """Whether its variable is used only where its guard holds, and so needs no old value."""
    assert store.guard is not None
    uses = [at for at, each in enumerate(body) if store.target.array in each.arrays]
    written = {each.target.array for each in body[uses[0] : uses[-1]]}
    is_same = all(body[at].guard == store.guard for at in uses)
    return is_same and written.isdisjoint(arrays_read(store.guard))


def _picked(store: Statement) -> Statement:
    """It stores the old value back where its guard fails."""
    assert store.guard is not None
    return replace(store, guard=None, value=pick(store.guard, store.value, store.target))


class MaskedBody:
    """`code` has no call under a test. It needs what stands `before` the loop."""

    def __init__(self, loop: For, job: Lowering) -> None:
        self._job, self._code, self.before = job, list[Item](), list[Item]()
        # For a cell, what statements have left to a later one to add, or where and what to store.
        self._terms, self._stores = dict[Access, Expr](), dict[Access, tuple[Expr, Expr]]()
        body, private = straight_line(loop.body), {each.name for each in loop.marks.private}
        for number, statement in enumerate(body):
            cell, later = statement.target, body[number + 1 :]
            on = statement.guard and self._named(
                "is_on", eagerly(self._value(statement.guard, None))
            )
            made = replace(statement, guard=on, value=self._value(statement.value, on))
            if is_masked_sum(statement, loop):
                self._add(made, any(e.target == cell and is_masked_sum(e, loop) for e in later))
            elif not on or statement.name in reduced(loop) or not can_pick(cell.dtype.real):
                self._code.append(without_branches(made, loop))
            elif cell.array in private:
                self._code.append(_picked(made))
            elif _is_stored_again(cell, later):
                self._stores[cell] = self._joined(made)
            else:
                self._store(made, _is_always_stored(cell, body[: number + 1]))
        self.code: Code = tuple(self._code)

    @property
    def has_masked_store(self) -> bool:
        return any(isinstance(each, Statement) and each.guard for each in self.code)

    def _add(self, statement: Statement, has_more: bool) -> None:
        """A sum takes an iteration's terms at once, since each addition waits for the last."""
        cell, value = statement.target, statement.value
        assert isinstance(value, Call) and statement.guard
        term = pick(statement.guard, added(value), Const(-0.0, value.dtype))
        if cell in self._terms:
            term = Call("add", (self._terms.pop(cell), term), term.dtype)
        if has_more:
            self._terms[cell] = self._named("term", term)
        else:
            total = Call("add", (cell, term), term.dtype)
            self._code.append(replace(statement, guard=None, value=total))

    def _joined(self, statement: Statement) -> tuple[Expr, Expr]:
        """Where it or an earlier one stores to its cell, and what."""
        on, value = statement.guard, statement.value
        assert on is not None
        if earlier := self._stores.pop(statement.target, None):
            on, value = Call("bitor", (earlier[0], on), bool_), pick(on, value, earlier[1])
        return on, self._named("stored", value)

    def _store(self, statement: Statement, is_sure: bool) -> None:
        on, value = self._joined(statement)
        if not is_sure and any(map(is_vector_call, subexpressions(tuple(self._code)))):
            # gcc would move the calls back under a test that does not seem to need their results.
            declared, always = named("always", Cast(opaque(Const(1, i64)), bool_), self._job)
            self.before += declared
            is_set = Call("ne", (value, Const(0, value.dtype)), bool_)
            on = Call("bitand", (on, Call("bitor", (always, is_set), bool_)), bool_)
        self._code.append(replace(statement, guard=None if is_sure else on, value=value))

    def _named(self, wanted: str, value: Expr) -> Access:
        declared, variable = named(wanted, value, self._job)
        self._code += declared
        return variable

    def _value(self, expr: Expr, on: Expr | None) -> Expr:
        if isinstance(expr, Select) and any(map(is_vector_call, walk(expr))):
            test = self._named("holds", self._value(expr.condition, on))
            arms = (
                self._value(arm, outcome if on is None else Call("bitand", (on, outcome), bool_))
                for arm, outcome in ((expr.then, test), (expr.otherwise, logical_not(test)))
            )
            return pick(test, *arms) if can_pick(expr.dtype.real) else Select(test, *arms)
        parts = tuple(self._value(each, on) for each in operands(expr))
        if on is None or not is_vector_call(expr):
            return with_operands(expr, parts)
        spare = Const(_HARMLESS_OPERAND, expr.dtype)
        parts = tuple(each if isinstance(each, Const) else pick(on, each, spare) for each in parts)
        return self._named("result", with_operands(expr, parts))


def _only_stores(statement: Statement, cell: Access) -> bool:
    """Whether it stores to the cell under a test, and reads nothing of its array."""
    guard = statement.guard
    if guard is None or statement.target != cell:
        return False
    return cell.array not in arrays_read(statement.value, guard)


def _is_stored_again(cell: Access, later: Sequence[Statement]) -> bool:
    users = [each for each in later if cell.array in each.arrays]
    return bool(users) and _only_stores(users[0], cell)


def _is_always_stored(cell: Access, body: Sequence[Statement]) -> bool:
    """By the last statement, or by those that have left their stores to it."""
    tests, changed, passed = list[Expr](), set[str](), set[str]()
    for each in reversed(body):
        if cell.array in each.arrays:
            if each.guard is None or each.target != cell:
                break
            tests.append(each.guard)
            changed |= passed
            if not _only_stores(each, cell):
                break
        else:
            passed.add(each.target.array)
    return one_holds(tests) and changed.isdisjoint(arrays_read(*tests))
