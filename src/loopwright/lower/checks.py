"""Guards become branches, and the checks of subscripts become tests in front of their statements.

A failed check sets the status to its statement's number, from 1, and leaves. Nothing may jump out
of a concurrent loop, so there it ends the iteration, and the status is tested after the loop.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from loopwright.ir.affine import TRUE, Affine, Condition, all_of, conjuncts, maximum, var
from loopwright.ir.code import (
    Alloc,
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    exits_to,
    map_bodies,
)
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    lookup_name,
    operands,
    walk,
    with_operands,
)
from loopwright.ir.marks import Accumulator
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, i32, i64, u64
from loopwright.lower.bands import map_iteration, remarked
from loopwright.lower.job import Lowering


def has_checks(*exprs: Expr | None) -> bool:
    parts = (part for expr in exprs if expr is not None for part in walk(expr))
    return any(isinstance(part, Access) and part.check != TRUE for part in parts)


def insert_checks(code: Code, job: Lowering) -> Code:
    status, label = Array(job.fresh("status"), i32, (), "local"), job.label("done")
    code = _Checker(job, Access(status.name, i32)).code(code, label)
    if not exits_to(code, label):
        return code
    job.status = status.name
    return Alloc(status), Block(label, code)


class _Checker:
    def __init__(self, job: Lowering, status: Access) -> None:
        self._job, self._status = job, status
        self._numbers = {each.name: n for n, each in enumerate(job.program.statements, 1)}

    def code(self, code: Code, label: str) -> Code:
        return tuple(new for item in code for new in self._item(item, label))

    def _item(self, item: Item, label: str) -> Code:
        match item:
            case Statement():
                return self._statement(item, label)
            case For() if item.marks.concurrent:
                return self._concurrent(item, label)
        return (map_bodies(item, lambda body: self.code(body, label)),)

    def _concurrent(self, loop: For, label: str) -> Code:
        own = self._job.label(f"{loop.iterator}_failed")
        loop = map_iteration(loop, lambda body: self.code(body, own))
        if not exits_to(loop.body, own):
            return (loop,)
        loop = map_iteration(loop, lambda body: (Block(own, body),))
        # A thread's copy starts from the least integer.
        failed = Call("gt", (self._status, Const(0, i32)), bool_)
        return remarked(loop, accumulators=(Accumulator(self._status, "max"),)), If(
            failed, (Exit(label),)
        )

    def _statement(self, statement: Statement, label: str) -> Code:
        fail = Assign(self._status, Const(self._numbers[statement.name], i32)), Exit(label)
        outer = _Tests(self._job, fail)
        guard = None if statement.guard is None else outer.value(statement.guard)
        inner = outer.branch()
        value, target = inner.value(statement.value), inner.cell(statement.target)
        body = (*inner.code, replace(statement, target=target, value=value, guard=None))
        return (*outer.code, *(body if guard is None else (If(guard, body),)))


def _within(number: int, length: Affine) -> set[Condition]:
    at = var(lookup_name(number))
    return {*conjuncts((at >= 0) & (at < length))}


@dataclass
class _Tests:
    """Gives expressions without their checks. `code` gathers what must run before those."""

    job: Lowering
    fail: Code
    code: list[Item] = field(default_factory=list)
    _passed: dict[Access, Access] = field(default_factory=dict)

    def branch(self) -> _Tests:
        """For code that will run only under some condition."""
        return replace(self, code=[], _passed=dict(self._passed))

    def value(self, expr: Expr) -> Expr:
        if not has_checks(expr):
            return expr
        match expr:
            case Access():
                return self.cell(expr)
            case Select():
                return self._select(expr)
        return with_operands(expr, tuple(map(self.value, operands(expr))))

    def cell(self, access: Access) -> Access:
        if access not in self._passed:
            made = replace(access, lookups=tuple(map(self.value, access.lookups)))
            self._passed[access] = made if access.check == TRUE else self._tested(made)
        return self._passed[access]

    def _tested(self, access: Access) -> Access:
        values, claims = {}, list(conjuncts(access.check))
        for number, lookup in enumerate(access.lookups):
            at = values[lookup_name(number)] = var(name := self.job.fresh("at"))
            match lookup:
                case Call("lw.from_end", (subscript, Index(length))) if (
                    inside := _within(number, length)
                ) <= set(claims):
                    # The usual subscript costs one comparison, for its sign and its range alike.
                    claims = [each for each in claims if each not in inside]
                    cells = Index(maximum(length, 0))
                    outside = Call("ge", (Cast(Index(at), u64), Cast(cells, u64)), bool_)
                    position = Call("lw.position", (subscript, cells), i64)
                    self.code += Let(name, position), If(outside, self.fail)
                case _:
                    self.code.append(Let(name, lookup))
        if claims:
            fails = Call("not", (Holds(all_of(claims).substitute(values)),), bool_)
            self.code.append(If(fails, self.fail))
        indices = tuple(index.substitute(values) for index in access.indices)
        return Access(access.array, access.dtype, indices)

    def _select(self, expr: Select) -> Expr:
        test, yes, no = self.value(expr.condition), self.branch(), self.branch()
        then, otherwise = yes.value(expr.then), no.value(expr.otherwise)
        if not (yes.code or no.code):
            return Select(test, then, otherwise)
        picked = Access(self.job.fresh("picked"), expr.dtype)
        arms = (*yes.code, Assign(picked, then)), (*no.code, Assign(picked, otherwise))
        self.code += Alloc(Array(picked.array, expr.dtype, (), "local")), If(test, *arms)
        return picked
