"""Loops: how far they go, and what they leave in the variables that they carry."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    affine,
    all_of,
    choose,
    conjuncts,
    var,
)
from loopwright.ir.expr import Access, Const, Expr, Holds, logical_and
from loopwright.ir.program import Array
from loopwright.ir.types import bool_, i64
from loopwright.poly.arithmetic import exists, least, satisfiable
from loopwright.prover.reading.integers import Strided, extreme, magnitude, without_floors
from loopwright.prover.reading.progressions import (
    NoProgression,
    Progression,
    ProgressionReader,
    numbering,
    substituted,
)
from loopwright.prover.reading.state import UNSET, CarriedRead, Level, Reached
from loopwright.prover.reading.values import (
    Holder,
    Unknown,
    Value,
    Whole,
)
from loopwright.prover.routine import ENDLESS, GOING, Demand, Need


@dataclass
class JumpTarget:
    """Where some jumps lead, and the states in which they do."""

    depth: int
    result: Holder | None = None
    arrivals: list[Reached] = field(default_factory=list)
    # A `break` clears this, in a loop that the data end.
    flag: Access | None = None


@dataclass(frozen=True)
class LoopText:
    """`counter` is given for a loop whose iterations may run at once. No other variable may then
    be carried from one to the next."""

    test: Node | None
    body: Callable[[], None]
    step: Node | None
    changed: frozenset[str]
    # The variables that the test or the step changes.
    stepped: frozenset[str]
    steps_in_test: bool
    steps_in_body: bool
    counter: Holder | None = None
    is_ended_by_data: bool = False


class _Span(NamedTuple):
    """The first iteration that fails a loop's test or leaves it, the condition for those before,
    and a bound on the iterator's magnitude."""

    end: Affine | None
    running: Condition
    largest: int


class _EndedByData(Exception):
    """The innermost loop that is being read is."""


class LoopingReader(ProgressionReader):
    breaks: JumpTarget | None = None
    continues: JumpTarget | None = None
    returns: JumpTarget

    def _jump(self, target: JumpTarget | None) -> None:
        if target is None or target.depth != len(self.levels):
            raise self.refusal("a `return` from inside a loop")
        target.arrivals.append(self.here())
        self.where = FALSE

    def _arrive(self, target: JumpTarget, start: Reached) -> None:
        """All that left `start` has come here, one way or another."""
        state = self.here()
        for each in reversed(target.arrivals):
            state = self.merged(each, state)
        self.resume(replace(start, known=state.known))

    def text_of(self, node: Node) -> LoopText:
        step = getattr(node, "next", None)
        in_test, in_step, in_body = (
            self.source.changed[each] if each else frozenset()
            for each in (node.cond, step, node.stmt)
        )
        stepped = in_test | in_step
        body = partial(self.run, node.stmt)
        flags = bool(in_test), bool(stepped & in_body)
        return LoopText(node.cond, body, step, stepped | in_body, stepped, *flags)

    def loop(self, text: LoopText) -> None:
        """Each variable that the loop carries is guessed to change by one step in each iteration,
        or else to alternate. Reading an iteration then checks the guess."""
        holders = [e for name in sorted(text.changed) if (e := self.names.get(name)) in self.known]
        changed = [each for each in holders if isinstance(each, Holder)]
        stepped = [each for each in changed if each.name in text.stepped]
        carried = [text.counter] if text.counter else list(stepped)
        alternating: set[Holder] = set()
        start, mark, place, unknown = self.here(), self.mark(), self.place, Unknown()
        saved = self.breaks, self.continues, self.returns, list(self.levels), list(self.carried)
        while True:
            try:
                self.carried.append(unknown)
                self.returns = JumpTarget(-1)
                self.known |= dict.fromkeys((e for e in changed if e not in carried), unknown)
                firsts = {each: self.recalled(each) for each in carried}
                seconds = self._after_one(text, firsts, stepped)
                ways = {
                    e: self.progression(e, firsts[e], seconds[e], e in alternating) for e in carried
                }
                final = (self._until_ended if text.is_ended_by_data else self._iterations)(
                    text, ways
                )
                break
            except _EndedByData:
                if text.counter:
                    self.place = place
                    raise self.refusal("a concurrent loop whose length depends on data") from None
                text = replace(text, is_ended_by_data=True)
            except CarriedRead as read:
                if read.mark is not unknown:
                    raise
                if text.counter or read.holder in carried:
                    raise self.untracked(read.holder) from None
                carried.append(read.holder)
            except NoProgression as failed:
                if failed.holder in alternating or text.counter:
                    raise self.untracked(failed.holder) from None
                alternating.add(failed.holder)
            finally:
                self.breaks, self.continues, self.returns = saved[:3]
                self.levels[:], self.carried[:] = saved[3:]
            self.forget_since(mark)
            self.resume(start)
            self.place = place
        self.resume(start)
        self.known |= dict.fromkeys(changed, UNSET) | final

    def _after_one(
        self, text: LoopText, firsts: dict[Holder, Value], stepped: Sequence[Holder]
    ) -> dict[Holder, Value | Unknown]:
        """What the first iteration leaves. It is only a guess, so the body may be left out."""
        mark, start = self.mark(), self.here()
        needs_body = any(each not in stepped for each in firsts) or text.steps_in_body
        test = self._loop_test(text) if needs_body or text.steps_in_test else TRUE
        self.breaks, self.continues = JumpTarget(len(self.levels)), JumpTarget(len(self.levels))
        if needs_body:
            # A loop that is in a version for other sizes, or a constant test, says nothing.
            self.where &= test if test != FALSE else TRUE
            entered = self.here()
            text.body()
            self._arrive(self.continues, entered)
        if text.step is not None:
            self.perform(text.step)
        found = {each: self.current(each) for each in firsts}
        self.forget_since(mark)
        self.resume(start)
        return found

    def _loop_test(self, text: LoopText) -> Condition:
        before, ghosts = self.mark()[0], self.routine.ghosts
        test = TRUE if text.test is None else self.test(self.value(text.test))
        if isinstance(test, Expr) or any(
            e.array not in ghosts for e in self.routine.actions[before:]
        ):
            if not text.is_ended_by_data:
                raise _EndedByData
            return TRUE
        self.measures |= test.names
        return without_floors(test)

    def _iterations(
        self, text: LoopText, ways: dict[Holder, Progression]
    ) -> dict[Holder, Value | Unknown]:
        """Read any one iteration. It gives the values with which the loop ends."""
        outside, place = self.here(), self.place
        name = f"'{len(self.levels)}"
        at, (first, step, counter) = var(name), numbering(ways, var(name))
        count = (at - first) // step
        begun = without_floors(at >= first) & ((at - first) % step).equals(0)
        values = {each: way(count) for each, way in ways.items()}
        if counter is not None and step > 1:
            values[counter[0]] = replace(values[counter[0]], value=Strided(counter[1]))  # type: ignore[type-var]
        shown = next(
            ((e.name, v.value.linear) for e, v in values.items() if isinstance(v, Whole)), None
        )
        self.measures |= first.names | (shown[1].names if shown else frozenset())
        self.levels.append(Level(name, next(self.numbers), shown))
        mark = self.mark()
        # Whether the test overflows depends on how far the counter goes, which the test decides.
        self.magnitudes[name] = magnitude(first, self.magnitudes)
        for is_first in (True, False):
            self.forget_since(mark)
            self.resume(replace(outside, where=outside.where & begun, known=outside.known | values))
            self.weighed.discard(name)
            test = self._loop_test(text)
            span = self._span(name, first, step, begun, test, FALSE)
            if is_first:
                self.magnitudes[name] = span.largest
            if name not in self.weighed:
                break
        tested, after_test = self.mark(), {each: self.current(each) for each in ways}
        self.where &= span.running
        entered = self.here()
        self.breaks, self.continues = JumpTarget(len(self.levels)), JumpTarget(len(self.levels))
        breaks, continues = self.breaks, self.continues
        text.body()
        self.place = place
        leaves = self._left(breaks, entered)
        self._arrive(continues, replace(entered, where=entered.where & ~leaves))
        if text.step is not None:
            self.perform(text.step)
        for each, way in ways.items():
            if not self.follows(self.current(each), values[each], way(count), way(count + 1)):
                raise NoProgression(each)
        self.levels.pop()
        self.where = outside.where
        if span.largest > self.magnitudes[name] or (span.end is None and leaves == FALSE):
            raise self.refusal("a loop that may not end before its counter wraps")
        end = (
            span.end if leaves == FALSE else self._span(name, first, step, begun, test, leaves).end
        )
        if end is None or (span.end is None and magnitude(end, self.magnitudes) > span.largest):
            raise self.refusal("a loop that may not end before its counter wraps")
        self._restrict(mark, tested if leaves == FALSE else self.mark(), at <= end)
        if leaves != FALSE:
            if any(each.barriers for each in self.routine.concurrency[mark[2] :]):
                raise self.refusal("a `break` out of a loop that holds barriers")
            return {}
        return {each: substituted(after_test[each], name, end) for each in ways}

    def _until_ended(
        self, text: LoopText, ways: dict[Holder, Progression]
    ) -> dict[Holder, Value | Unknown]:
        """The loop counts to any number at all, and a flag guards all that is in it.

        Each iteration that runs reads the cell of `GOING` that has its number. So the rewrite is in
        bounds only if it goes on no longer than some loop of the original does.
        """
        flag, routine = self.temporary(Const(True, bool_), "$going"), self.routine
        routine.arrays[GOING] = Array(GOING, bool_, (None,), "argument")
        routine.sizes[ENDLESS], self.magnitudes[ENDLESS] = i64, 2**31 // self.headroom
        self.measures.add(ENDLESS)
        self.guard = flag if self.guard is None else logical_and(self.guard, flag)
        with self.loop_over(var(ENDLESS)) as count:
            self.magnitudes[self.iterators[-1]] = self.magnitudes[ENDLESS]
            self.known |= {each: way(count) for each, way in ways.items()}
            test = TRUE if text.test is None else self.test(self.value(text.test))
            self.emit(flag, test if isinstance(test, Expr) else Holds(test))
            self.evaluate_unused(Access(GOING, bool_, (count,)))
            entered, self.breaks = self.here(), JumpTarget(len(self.levels), flag=flag)
            self.continues = continues = JumpTarget(len(self.levels))
            text.body()
            self._arrive(continues, entered)
            if text.step is not None:
                self.perform(text.step)
            for each, way in ways.items():
                if not self.follows(self.current(each), way(count), way(count), way(count + 1)):
                    raise NoProgression(each)
        return {}

    def _left(self, breaks: JumpTarget, entered: Reached) -> Condition:
        """The iterations that would end in a `break`."""
        if any(each.guard != entered.guard for each in breaks.arrivals):
            raise _EndedByData
        found = FALSE
        for each in breaks.arrivals:
            found |= all_of(e for e in conjuncts(each.where) if e not in conjuncts(entered.where))
        return found

    def _span(
        self,
        name: str,
        first: Affine,
        step: int,
        begun: Condition,
        test: Condition,
        leaves: Condition,
    ) -> _Span:
        at, lasts, steady = var(name), [], TRUE
        start = magnitude(first, self.magnitudes)
        for part in conjuncts(test):
            by = (
                part.value.coefficient(name)
                if isinstance(part, Constraint) and part.op == ">="
                else 0
            )
            if name not in part.names:
                steady &= part
            elif (
                by < 0 and isinstance(part, Constraint) and name not in (part.value - at * by).names
            ):
                lasts.append((part.value - at * by) // -by)
            else:
                lasts = []
                break
        if lasts and leaves == FALSE:
            room = extreme("min", *((last - first) // step + 1 for last in lasts))
            trips = choose(steady, extreme("max", room, affine(0)), affine(0))
            largest = max(start, min(magnitude(each, self.magnitudes) for each in lasts)) + step
            return _Span(first + trips * step, test, largest)
        context = self.routine.facts & all_of(
            e for e in conjuncts(self.where) if name not in e.names
        )
        stops = context & begun & (~test | leaves)
        if not satisfiable(stops):
            # Only a `break` can end it, and only sizes can decide when.
            farthest = start + 4 * max(
                (self.magnitudes[each] for each in self.routine.sizes), default=0
            )
            return _Span(None if satisfiable(context) else first, test, farthest)
        end = least(at, (name,), stops)
        assert end is not None
        endless = context & ~exists((name,), stops)
        # It may yet end when its counter wraps, so not even an original is taken to end.
        outer = tuple(each for each in self.iterators if each != name)
        self.routine.demands.append(Demand(Need.ENDS, outer, endless, self.place, False))
        return _Span(end, at < end, max(start, magnitude(end, self.magnitudes)))

    def _restrict(self, start: tuple[int, ...], stop: tuple[int, ...], to: Condition) -> None:
        """What was read between two marks happens only where a condition holds."""
        routine = self.routine
        for number in range(start[0], stop[0]):
            action = routine.actions[number]
            statement = replace(action.statement, domain=action.statement.domain & to)
            routine.actions[number] = replace(action, statement=statement)
        for number in range(start[1], stop[1]):
            if len((demand := routine.demands[number]).iterators) > len(self.levels):
                routine.demands[number] = replace(demand, broken=demand.broken & to)
