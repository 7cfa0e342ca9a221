"""Structured code becomes statements with domains and guards, and a loop tree."""

from collections import Counter
from dataclasses import dataclass, replace

from loopwright.frontend.structure import Assign, Branch, Code, Repeat, items
from loopwright.ir.affine import TRUE, Affine, Condition, var
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Select,
    logical_and,
    logical_not,
    walk,
)
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Statement, unwidened
from loopwright.ir.tree import Body, Leaf, Loop, Node
from loopwright.ir.types import bool_


def lower(frame: Program, code: Code) -> Program:
    """`frame`, which declares the sizes and arrays, with `code` as its statements and body."""
    lowering = _Lowering(frame, code)
    outliving = frozenset(array.name for array in frame.arrays if array.role != "local")
    body = lowering.block(code, _Context(), outliving)
    arrays = (*frame.arrays, *lowering.flags)
    return replace(frame, arrays=arrays, statements=tuple(lowering.statements), body=body)


@dataclass(frozen=True)
class _Context:
    iterators: tuple[str, ...] = ()
    positions: tuple[Affine, ...] = ()
    domain: Condition = TRUE
    guard: Expr | None = None
    # What may still be read if the guard fails.
    needed_otherwise: frozenset[str] = frozenset()

    def under(self, test: Expr, needed_otherwise: frozenset[str]) -> "_Context":
        known, rest = _affine_part(test)
        inside = replace(self, domain=self.domain & known)
        if rest is None:
            return inside
        guard = rest if self.guard is None else logical_and(self.guard, rest)
        needed = self.needed_otherwise | needed_otherwise
        return replace(inside, guard=guard, needed_otherwise=needed)


class _Lowering:
    def __init__(self, frame: Program, code: Code) -> None:
        repeats = [item for item in items(code) if isinstance(item, Repeat)]
        self.statements: list[Statement] = []
        self.flags: list[Array] = []
        self._loop_counts = Counter(repeat.name for repeat in repeats)
        self._numbers: Counter[str] = Counter()
        self._taken = {*frame.array, *(size.name for size in frame.sizes)}
        self._taken |= {repeat.iterator for repeat in repeats}

    def block(self, code: Code, context: _Context, live_after: frozenset[str]) -> Body:
        lives = [live_after]
        for item in reversed(code[1:]):
            lives.append(live_before((item,), lives[-1]))
        nodes: list[Node] = []
        for item in code:
            live = lives.pop()
            match item:
                case Assign():
                    nodes.append(self._assign(item, context))
                case Branch():
                    nodes += self._branch(item, context, live)
                case Repeat():
                    nodes += self._repeat(item, context, live)
        return tuple(nodes)

    def _numbered(self, prefix: str) -> str:
        self._numbers[prefix] += 1
        return f"{prefix}{self._numbers[prefix] - 1}"

    def _assign(self, item: Assign, context: _Context) -> Leaf:
        name = self._numbered("S" if item.numbered else item.series)
        discards = (
            context.guard is not None
            and not item.target.indices
            and item.target.array not in context.needed_otherwise
        )
        self.statements.append(
            Statement(
                name,
                context.iterators,
                context.domain,
                item.target,
                unwidened(item.target, item.value),
                item.place,
                context.guard,
                discards,
                if_changed=item.if_changed,
            )
        )
        return Leaf(name, context.positions)

    def _branch(self, item: Branch, context: _Context, live: frozenset[str]) -> Body:
        test: Expr = item.test
        setup: Body = ()
        if _disturbs_test(item):
            flag = Access(fresh("taken", self._taken), bool_)
            self._taken.add(flag.array)
            self.flags.append(Array(flag.array, bool_, (), "local"))
            setup = (self._assign(Assign(flag, test, item.place, numbered=False), context),)
            known = _affine_part(test)[0]
            test = flag if known == TRUE else logical_and(Holds(known), flag)
        # Each statement evaluates the test again, so what it reads stays live.
        live |= _read(test)
        then = self.block(item.then, context.under(test, live_before(item.otherwise, live)), live)
        otherwise = self.block(item.otherwise, context.under(logical_not(test), live), live)
        return (*setup, *then, *otherwise)

    def _repeat(self, item: Repeat, context: _Context, live: frozenset[str]) -> Body:
        name = self._numbered(f"{item.name}#") if self._loop_counts[item.name] > 1 else item.name
        sign = 1 if item.step > 0 else -1
        travelled = (var(item.iterator) - item.start) * sign
        reached = (travelled >= 0) & (travelled % abs(item.step)).equals(0)
        inside = replace(
            context,
            iterators=(*context.iterators, item.iterator),
            positions=(*context.positions, var(item.iterator) * sign),
            domain=context.domain & reached & item.running,
        )
        body = self.block(item.body, inside, live_before((item,), live))
        return (Loop(name, body, item.place, sign < 0, axis=item.axis),) if body else ()


def _read(*exprs: Expr) -> frozenset[str]:
    return frozenset(part.array for e in exprs for part in walk(e) if isinstance(part, Access))


def live_before(code: Code, live: frozenset[str]) -> frozenset[str]:
    """The arrays whose contents before `code` may be read, given those live after it."""
    for item in reversed(code):
        match item:
            case Assign(target, value):
                killed = () if target.indices else (target.array,)
                live = live.difference(killed) | _read(value, *target.lookups)
            case Branch(test, then, otherwise):
                live = _read(test) | live_before(then, live) | live_before(otherwise, live)
            case Repeat():
                live |= live_before(item.body, frozenset())
    return live


def _disturbs_test(branch: Branch) -> bool:
    """Whether the branch may change its own test before the last statement evaluates it."""
    code = branch.then + branch.otherwise
    assigns = [item for item in items(code) if isinstance(item, Assign)]
    if code and isinstance(code[-1], Assign):
        assigns.pop()
    return not _read(branch.test).isdisjoint(assign.target.array for assign in assigns)


def _affine_part(test: Expr) -> tuple[Condition, Expr | None]:
    """`test` as an affine condition and a remainder, both of which must hold."""
    match test:
        case Holds(condition):
            return condition, None
        case Const(value):
            return TRUE if value else ~TRUE, None
        case Select(Holds(condition), right, Const(False)):
            known, rest = _affine_part(right)
            return condition & known, rest
        case Call("not", (Select(Holds(condition), Const(True), right),)):
            known, rest = _affine_part(logical_not(right))
            return ~condition & known, rest
    return TRUE, test
