"""Where the reader is in a function: under which conditions, and with what in each variable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, TypeAlias, TypeVar

from loopwright.frontend.c.operators import extremum
from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, all_of, choose, conjuncts, var
from loopwright.ir.errors import Place, UnprovenSchedule
from loopwright.ir.expr import Access, Expr, Holds, Select, logical_and, logical_not, logical_or
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import DType
from loopwright.poly.arithmetic import implies
from loopwright.prover.reading.integers import Strided, picked, plainly_implies, without_floors
from loopwright.prover.reading.restricted import Visit
from loopwright.prover.reading.source import CSource
from loopwright.prover.reading.values import (
    Buffer,
    Cursor,
    Fork,
    Holder,
    Type,
    Unknown,
    Value,
    Whole,
)
from loopwright.prover.routine import UNUSED, Action, Demand, Need, Routine, WorkShare, polarised

_T = TypeVar("_T")
UNSET = Unknown()


@dataclass(frozen=True, eq=False)
class _Joined:
    """What two ways have left in a variable. It is worked out only if it is read, as few are."""

    test: Condition | None
    one: Value | Unknown | _Joined
    other: Value | Unknown | _Joined


Known: TypeAlias = dict[Holder, Value | Unknown | _Joined]


class Alias(NamedTuple):
    """What a `typedef` names."""

    type: Type


class Mention(NamedTuple):
    """An expression that is a cell, or with `cells` a pointer to so many of them."""

    node: Node
    statement: Place
    writes: bool
    cells: int | None = None


@dataclass
class Lessons:
    """What a reading has found out too late. It starts again, knowing this."""

    # Integer variables that must be in memory.
    in_memory: set[object] = field(default_factory=set)
    # The rows that flat subscripts have shown.
    rows: dict[object, tuple[Affine, ...]] = field(default_factory=dict)
    # Integer parameters that are no sizes, and so may have any value.
    unbounded: set[str] = field(default_factory=set)
    nullable: set[str] = field(default_factory=set)


class Restart(Exception):
    """There is a new lesson."""


class CarriedRead(Exception):
    """A variable is read while it has what an earlier iteration left in it."""

    def __init__(self, mark: Unknown, holder: Holder) -> None:
        self.mark, self.holder = mark, holder


@dataclass(frozen=True)
class Reached:
    """Control is here where `where` holds and, if there is one, the `guard` on data."""

    where: Condition
    guard: Expr | None
    known: Known


class Level(NamedTuple):
    """A loop round the reader."""

    iterator: str
    number: int
    counter: tuple[str, Affine] | None


class SymbolicState(ABC):
    """Sizes are taken to be at most their type's limit over `headroom`, but only to see whether
    something overflows."""

    def __init__(self, source: CSource, lessons: Lessons, headroom: int) -> None:
        self.source, self.lessons, self.headroom = source, lessons, headroom
        self.routine = Routine(source.declaration.name, source.place)
        self.place: Place = source.place
        self.names: ChainMap[str, Holder | Alias | Whole] = ChainMap()
        self.where: Condition = TRUE
        self.guard: Expr | None = None
        self.known: Known = {}
        self.levels: list[Level] = []
        self.carried: list[Unknown] = []
        self.magnitudes: dict[str, int] = {}
        # The names whose magnitudes have been asked for.
        self.weighed: set[str] = set()
        # The sizes that decide a loop's length or a subscript.
        self.measures: set[str] = set()
        self.mentions: dict[str, list[Mention]] = defaultdict(list)
        # The calls that are being read.
        self.calls: tuple[Node, ...] = ()
        self.concurrent_level = 0
        self.lock: str | None = None
        self.share: WorkShare | None = None
        # The guard under which each local is declared, and so under which all its uses are.
        self._made_under: dict[str, Expr | None] = {}
        # The `restrict` pointers in scope, each with the number of visits before it had a value.
        self.restricted: dict[Holder, int] = {}
        self.visits: list[Visit] = []
        # The buffers in the `reduction` clauses round the reader, each with its name in there.
        self.reduced: dict[Buffer, Holder] = {}
        self.static_arrays: set[str] = set()
        self.numbers = count(0, 2)
        self._early_numbers = count(-(2**40), 2)

    @abstractmethod
    def value(self, node: Node) -> Value: ...

    @abstractmethod
    def run(self, node: Node) -> None: ...

    def refusal(self, what: str) -> UnprovenSchedule:
        return UnprovenSchedule(what, self.place)

    @property
    def iterators(self) -> tuple[str, ...]:
        return tuple(level.iterator for level in self.levels)

    def is_size(self, name: str) -> bool:
        return name in self.routine.sizes

    def holds(self, claim: Condition) -> bool:
        """Whether it does wherever control is here."""
        if claim == TRUE:
            return True
        # The bounds of its own counters mostly tell, and are far less for isl to take in.
        near = all_of(part for part in conjuncts(self.where) if part.names <= claim.names)
        return implies(near, claim) or implies(self.routine.facts & self.where, claim)

    def is_natural(self, value: Affine) -> bool:
        return plainly_implies(self.where, value) or self.holds(value >= 0)

    def demand(self, need: Need, claim: Condition, *, is_undefined: bool = True) -> None:
        if claim != TRUE:
            is_undefined &= self.guard is None
            broken = self.where & ~claim
            self.routine.demands.append(
                Demand(need, self.iterators, broken, self.place, is_undefined)
            )

    def new_array(self, name: str, dtype: DType, shape: Sequence[Affine | None] = ()) -> str:
        """A local that is made anew in each iteration of the loops round the reader."""
        names = (f"{name}#{number}" for number in count(1))
        name = next(each for each in names if each not in self.routine.arrays)
        whole = (*[None] * len(self.levels), *shape)
        self.routine.arrays[name] = Array(name, dtype, whole, "local")
        self._made_under[name] = self.guard
        return name

    def action(self, target: Access, value: Expr) -> Action:
        number = next(self.numbers)
        statement = Statement(
            f"S{number}", self.iterators, self.where, target, value, self.place, self.guard
        )
        if self.guard is not None and self._made_under.get(target.array) == self.guard:
            statement = replace(statement, discards=not target.lookups)
        address = (*(level.number for level in self.levels), number)
        counters = tuple(level.counter for level in self.levels if level.counter)
        return Action(statement, address, counters, self.lock, share=self.share)

    def emit(self, target: Access, value: Expr) -> None:
        if self.where != FALSE:
            self.routine.actions.append(self.action(target, value))

    def temporary(self, value: Expr, name: str = "$value") -> Access:
        """What `value` is now, whatever is stored later."""
        array = self.new_array(name, value.dtype)
        cell = Access(array, value.dtype, tuple(map(var, self.iterators)))
        self.emit(cell, value)
        return cell

    def evaluate_unused(self, value: Expr) -> None:
        self.temporary(value, UNUSED)

    @contextmanager
    def loop_over(self, length: Affine) -> Iterator[Affine]:
        """A loop from zero that the text does not spell."""
        at, where = var(name := f"'{len(self.levels)}"), self.where
        self.levels.append(Level(name, next(self.numbers), None))
        self.where, self.magnitudes[name] = where & (at >= 0) & (at < length), 0
        try:
            yield at
        finally:
            self.where = where
            self.levels.pop()

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """For declarations that are made before the call."""
        fresh: dict[str, object] = {"where": TRUE, "guard": None, "levels": [], "calls": ()}
        fresh |= {"concurrent_level": 0, "lock": None, "share": None, "place": self.place}
        fresh |= {"numbers": self._early_numbers, "names": ChainMap()}
        saved = {name: getattr(self, name) for name in fresh}
        before = set(self.routine.arrays)
        vars(self).update(fresh)
        try:
            yield
        finally:
            self.static_arrays |= self.routine.arrays.keys() - before
            vars(self).update(saved)

    def here(self) -> Reached:
        return Reached(self.where, self.guard, dict(self.known))

    def resume(self, state: Reached) -> None:
        self.where, self.guard, self.known = state.where, state.guard, dict(state.known)

    def branch(
        self, test: Condition | Expr, then: Callable[[], _T], otherwise: Callable[[], _T]
    ) -> tuple[_T, _T]:
        """Read both arms, and go on with what either leaves."""
        before, actions = self.here(), self.routine.actions
        if isinstance(test, Expr):
            first = len(actions)
            # So that `if (x != 0)` and `if (x == 0) continue;` have one guard.
            kept, is_same = polarised(test)
            flag: Expr = self.temporary(kept, "$test")
            second, flag = len(actions), flag if is_same else logical_not(flag)
            starts = [
                replace(before, guard=_both(before.guard, e)) for e in (flag, logical_not(flag))
            ]
        else:
            test = without_floors(test)
            starts = [replace(before, where=before.where & each) for each in (test, ~test)]
        results, ends = [], []
        for start, arm in zip(starts, (then, otherwise), strict=True):
            self.resume(start)
            results.append(arm())
            ends.append(self.here())
        stays = all(
            (a.where, a.guard) == (b.where, b.guard) for a, b in zip(starts, ends, strict=True)
        )
        after = self.merged(ends[0], ends[1], None if isinstance(test, Expr) else test)
        self.resume(replace(before, known=after.known) if stays else after)
        if stays and isinstance(test, Expr) and second > first:
            simpler = _with_test_inline(test, actions[first], actions[second:], starts)
            if simpler is not None:
                actions[first:] = simpler
        return results[0], results[1]

    def merged(self, one: Reached, other: Reached, test: Condition | None = None) -> Reached:
        """Where two ways meet. `test`, if it is given, tells the first from the second."""
        if FALSE in (one.where, other.where):
            return other if one.where == FALSE else one
        guard = one.guard
        if guard != other.guard:
            guard = logical_or(*(_both(Holds(e.where), e.guard) for e in (one, other)))
        elif test is None:
            test = one.where
        known: Known = {}
        for holder, first in one.known.items():
            if holder in other.known:
                second = other.known[holder]
                known[holder] = first if first is second else _Joined(test, first, second)
        return Reached(one.where | other.where, guard, known)

    def either(
        self, test: Condition | None, one: Value | Unknown, other: Value | Unknown
    ) -> Value | Unknown:
        match one, other:
            case _ if one == other:
                return one
            case Whole(), Whole() if test is not None:
                if (value := _either(test, one.value, other.value)) is not None:
                    return Whole(value, one.dtype, one.is_exact and other.is_exact)
            case Cursor() | Fork(), Cursor() | Fork() if test is not None:
                return Fork(test, one, other)
        marks = (each for each in (one, other) if any(each is mark for mark in self.carried))
        return next(marks, UNSET)

    def current(self, holder: Holder) -> Value | Unknown:
        value = self.known.get(holder, UNSET)
        if isinstance(value, _Joined):
            value = self.known[holder] = self._worked_out(value, {})
        return value

    def _worked_out(self, joined: _Joined, done: dict[_Joined, Value | Unknown]) -> Value | Unknown:
        if joined not in done:
            ways = joined.one, joined.other
            values = (self._worked_out(e, done) if isinstance(e, _Joined) else e for e in ways)
            done[joined] = self.either(joined.test, *values)
        return done[joined]

    def recalled(self, holder: Holder) -> Value:
        value = self.current(holder)
        if not isinstance(value, Unknown):
            return value
        if value in self.carried:
            raise CarriedRead(value, holder)
        raise self.untracked(holder)

    def untracked(self, holder: Holder) -> Exception:
        """What to raise for a variable that must be in memory."""
        if not isinstance(holder.type, DType) or holder.key in self.lessons.in_memory:
            return self.refusal(
                f"where `{holder.name}` points is not an affine function of the sizes"
            )
        self.lessons.in_memory.add(holder.key)
        return Restart()

    def home_of(self, holder: Holder) -> Cursor:
        if holder.home is None:
            raise self.untracked(holder)
        return holder.home

    def mark(self) -> tuple[int, ...]:
        routine = self.routine
        return (
            len(routine.actions),
            len(routine.demands),
            len(routine.concurrency),
            len(self.visits),
        )

    def forget_since(self, mark: tuple[int, ...]) -> None:
        routine = self.routine
        del self.visits[mark[3] :]
        del routine.actions[mark[0] :], routine.demands[mark[1] :], routine.concurrency[mark[2] :]


def _either(test: Condition, one: Strided, other: Strided) -> Strided | None:
    if one.products != other.products:
        return None
    pick = choose if one.products else picked
    return Strided(pick(test, one.linear, other.linear), one.products)


def _both(first: Expr | None, second: Expr | None) -> Expr:
    if first is None or second is None:
        return first or second or Holds(TRUE)
    return logical_and(first, second)


def _with_test_inline(
    test: Expr, flag: Action, arms: list[Action], starts: list[Reached]
) -> list[Action] | None:
    """An `if` on data that has one assignment, or one to the same cell in each arm, as one action.

    With none, the test is left to the caller, who makes a value of it.
    """
    head, statements = flag.statement, [each.statement for each in arms]
    taken, others = (each.guard for each in starts)
    if any(s.domain != head.domain or s.guard not in (taken, others) for s in statements):
        return None
    if any((each.lock, each.share) != (flag.lock, flag.share) for each in arms):
        return None
    match statements:
        case []:
            return []
        case [one] if one.guard == taken and (best := extremum(test, one.value, one.target)):
            changed = replace(one, value=best, guard=head.guard, if_changed=True, discards=False)
            return [replace(arms[0], statement=changed)]
        case [one]:
            guard = _both(head.guard, test if one.guard == taken else logical_not(test))
            return [replace(arms[0], statement=replace(one, guard=guard))]
        case [one, other] if one.target == other.target and one.guard != other.guard:
            value = Select(test, one.value, other.value)
            return [
                replace(
                    arms[0], statement=replace(one, value=value, guard=head.guard, discards=False)
                )
            ]
    return None
