"""The start, step and test of a loop, as functions of iterators, sizes and integers from data."""

from collections.abc import Callable
from dataclasses import replace

from loopwright.frontend.c.indices import AffineViews
from loopwright.frontend.c.operators import call, convert, limits, signed
from loopwright.ir.affine import (
    FALSE,
    Affine,
    Condition,
    Constraint,
    all_of,
    conjuncts,
    maximum,
    minimum,
    var,
)
from loopwright.ir.code import Assign, Let, While, labels_left
from loopwright.ir.control import UNBOUNDED, tests_in
from loopwright.ir.expr import Access, Call, Const, Expr, Index, arrays_read, walk
from loopwright.ir.statement import reads_in
from loopwright.ir.types import bool_, i64, u64
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.induction import ENDLESS, Induction, limit_of, wraps
from loopwright.normalise.scalars import with_values
from loopwright.poly.arithmetic import greatest, implies, least, satisfiable

_ALWAYS = Const(True, bool_)


class Uncounted(Exception):
    """The loop with this label needs the next `LoopForm`."""

    def __init__(self, label: str) -> None:
        self.label = label


class LoopHeader:
    """`start` and `running` may mention the `lets`, which `name` makes. `inside` does not."""

    def __init__(
        self,
        views: AffineViews,
        loop: While,
        induction: Induction,
        iterator: str,
        context: Instances,
        name: Callable[[str, Expr, Instances], Let],
    ) -> None:
        self._views, self._loop, self._induction, self._name = views, loop, induction, name
        self._own, self._iterator, self._context = induction.iterator, iterator, context
        self._position, self._wraps = var(iterator), wraps(induction.iterator.dtype)
        self.lets: list[Let] = []
        self.step = self._step()
        self._sign = 1 if self.step > 0 else -1
        start = self._affine_start()
        self.has_affine_start = start is not None
        self.start = start or self._from_data("first", induction.start)
        self._ahead = replace(context, iterators=(*context.iterators, iterator))
        if start is not None:
            travelled = (self._position - start) * self._sign
            self._ahead = replace(
                self._ahead.under((travelled >= 0) & (travelled % abs(self.step)).equals(0)),
                travelled=(*context.travelled, travelled),
            )
        views.positions[self._own.array] = self._position
        if loop.test == _ALWAYS:
            self.running, self.inside = self._position * self._sign < UNBOUNDED, self._endless()
        elif start is not None and (running := self._affine_test()) is not None:
            self.running, self.inside = running, self._ahead.under(running)
        else:
            self.running, self.inside = self._data_test()

    def end(self) -> Affine:
        """The first value that fails the test."""
        if not self.lets:
            end = _first_failure(self.running, self.start, self.step, self._ahead)
            assert end is not None
            return end
        parts = (part.value for part in conjuncts(self.running) if isinstance(part, Constraint))
        room = minimum(*(part.substitute({self._iterator: self.start}) for part in parts))
        return self.start + maximum(room // abs(self.step) + 1, 0) * self.step

    def _uncounted(self) -> Uncounted:
        return Uncounted(self._induction.label)

    def _step(self) -> int:
        self._views.pin(arrays_read(self._induction.step))
        step = self._views.function(self._induction.step, self._context)
        if step is None or not step.is_constant or not signed(step.constant, self._own.dtype):
            raise self._uncounted()
        return signed(step.constant, self._own.dtype)

    def _affine_start(self) -> Affine | None:
        first, views = self._induction.start, self._views
        view = views.unwrapped if self._wraps else views.affine
        start = views.attempt(lambda: view(first, self._context))
        if start and start.is_constant and isinstance(first, Const) and abs(first.value) < 2**32:
            return Affine((), int(first.value))
        return start

    def _from_data(self, role: str, value: Expr) -> Affine:
        """C reads a bound again in each iteration, but nothing in the loop changes this one."""
        if value.dtype == u64:
            # The iterator is a subscript, so there is no iteration beyond this.
            if not _is_subscript(self._own, self._loop):
                raise self._uncounted()
            value = call("min", value, Const(ENDLESS, u64))
        self.lets.append(self._name(f"{self._iterator}_{role}", value, self._context))
        return var(self.lets[-1].name)

    def _endless(self) -> Instances:
        """The iterations of a loop that only an exit ends."""
        inside = replace(self._ahead, is_bounded=False)
        self._require_in_range(self._position, inside)
        return inside

    def _require_in_range(self, value: Affine, context: Instances) -> None:
        fits = self._views.within(value, self._own.dtype)
        if self._wraps and not self._views.assume(fits, context):
            raise self._uncounted()

    def _data_test(self) -> tuple[Condition, Instances]:
        tests, views = tests_in(self._loop.test), self._views
        if self.has_affine_start:
            self._require_in_range(self.start, self._context)
        must_end = len(tests) == 1 and not labels_left(self._loop.body)
        known, running = [self._position >= 0] if self._own.dtype.kind == "uint" else [], []
        for number, test in enumerate(tests):
            limit = limit_of(test, self._own, Const(self.step, i64), must_end=must_end)
            if limit is None or limit.value.dtype.kind != self._own.dtype.kind:
                raise self._uncounted()
            if self._induction.count.array in arrays_read(limit.value):
                raise self._uncounted()
            # The source evaluates a later test only if the earlier ones hold.
            value = views.function(limit.value, self._context.maybe() if number else self._context)
            if value is None and number and self._may_trap(limit.value):
                raise self._uncounted()
            room = ((value or self._from_data("limit", limit.value)) - self._position) * self._sign
            running.append(room >= (0 if limit.inclusive else 1))
            known += running[-1:] if value else ()
        if not self.lets:
            raise self._uncounted()
        return all_of(running), replace(self._ahead.under(all_of(known)).maybe(), is_bounded=False)

    def _may_trap(self, value: Expr) -> bool:
        return self._views.reads_memory(value) or any(
            isinstance(part, Call)
            and part.op.startswith("trunc")
            and not isinstance(part.args[1], Const)
            for part in walk(value)
        )

    def _affine_test(self) -> Condition | None:
        running = self._views.attempt(self._running)
        if running is None and self.step < 0 and self._own.dtype.kind == "uint":
            return self._views.attempt(self._until_wrapped)
        return running

    def _running(self) -> Condition:
        """The loop's test, in a form that stays false once it has failed."""
        views, position, ahead, test = self._views, self._position, self._ahead, self._loop.test
        views.positions[self._induction.count.array] = (
            (position - self.start) * self._sign // abs(self.step)
        )
        if self._wraps:
            test = with_values(test, {self._own.array: convert(Index(position), self._own.dtype)})
        running = views.tidy(views.test(test, ahead), ahead)
        if not _is_bound(running, self._iterator, self.step):
            running = self._as_bound(test, running)
        # The test is evaluated once more than the body, and claims nothing beyond that.
        before = running.substitute({self._iterator: position - self.step})
        views.restrict_claims(self._iterator, position.equals(self.start) | before)
        if self._wraps:
            views.claim(views.within(position, self._own.dtype), ahead.under(running))
        return running

    def _as_bound(self, test: Expr, running: Condition) -> Condition:
        views, iterator, ahead, step = self._views, self._iterator, self._ahead, self.step
        outside = _outside(ahead)
        if isinstance(test, Call) and test.op == "ne":
            gap = views.affine(test.args[0], ahead) - views.affine(test.args[1], ahead)
            gap *= -1 if gap.coefficient(iterator) * step > 0 else 1
            if gap.is_linear and abs(gap.coefficient(iterator)) == 1:
                distance = gap.substitute({iterator: self.start})
                views.claim((distance >= 0) & (distance % abs(step)).equals(0), outside)
                return gap > 0
        end = _first_failure(running, self.start, step, ahead)
        ends = Instances(ahead.iterators[-1:], ahead.where & ~running).reached
        if end is None or not implies(Instances(ahead.iterators[-1:], ahead.where).reached, ends):
            if not self._wraps:
                raise self._uncounted()
            views.claim(FALSE, outside)
            return FALSE
        return self._position < end if step > 0 else self._position > end

    def _until_wrapped(self) -> Condition:
        """For `i < n` or `i != -1` on an unsigned `i` that counts down through zero."""
        views, position, ahead, step = self._views, self._position, self._ahead, self.step
        top = limits(self._own.dtype)[1]
        match self._loop.test:
            case Call("ne", (own, Const(value))) if (own, value, step) == (self._own, top, -1):
                pass
            case Call("lt" | "le" | "gt" | "ge", args) if self._own in args:
                holds = views.test(self._loop.test, ahead)
                wrapped = holds.substitute({self._iterator: Affine((), top + 1 + step)})
                views.claim(holds, ahead.under(position >= 0))
                views.claim(~wrapped, _outside(ahead))
            case _:
                views.claim(FALSE, ahead)
        views.claim(views.within(position, self._own.dtype), ahead.under(position >= 0))
        start = greatest(position, ahead.iterators[-1:], ahead.where)
        assert start is not None
        views.claim(start >= step, _outside(ahead))
        return position >= 0


def _is_subscript(iterator: Access, loop: While) -> bool:
    """Whether each iteration is sure to use the iterator as one."""
    for item in loop.body:
        if labels_left((item,)):
            break
        parts = (item.target, item.value) if isinstance(item, Assign) else ()
        for each in (reference for part in parts for reference in reads_in(part)):
            if each.certain and convert(iterator, i64) in each.access.lookups:
                return True
    return False


def _outside(ahead: Instances) -> Instances:
    """The context around a loop. The loop's own constraints hold for its first position."""
    where = Instances(ahead.iterators[-1:], ahead.where).reached
    return replace(
        ahead, iterators=ahead.iterators[:-1], where=where, travelled=ahead.travelled[:-1]
    )


def _is_bound(running: Condition, iterator: str, step: int) -> bool:
    """Whether it plainly fails at some point, and then stays false."""
    weights = []
    for part in conjuncts(running):
        if iterator in part.names:
            if not isinstance(part, Constraint) or part.op != ">=":
                return False
            weight = part.value.coefficient(iterator)
            if iterator in (part.value - var(iterator) * weight).names:
                return False
            weights.append(weight * step)
    return bool(weights) and max(weights) < 0


def _first_failure(running: Condition, start: Affine, step: int, ahead: Instances) -> Affine | None:
    iterator = ahead.iterators[-1]
    is_plain = step == 1 and _is_bound(running, iterator, step)
    if is_plain and isinstance(running, Constraint) and running.value.coefficient(iterator) == -1:
        return maximum(start, running.value + var(iterator) + 1)
    failing = ahead.where & ~running
    if not satisfiable(failing):
        return None if satisfiable(ahead.where) else start
    return (least if step > 0 else greatest)(var(iterator), (iterator,), failing)
