"""Integer variables that only name a subscript or a bound are replaced by their values.

After `row = i * m` the access `a[row + j]` is `a[i * m + j]`, and `row` needs no storage. An
induction variable is such a variable too: in a loop its value is a function of the loop's iterator.

    while p < end:                    while p#1 < end:          p#1 starts at p, and moves by 1
        out[k] = a[p]          ->         out[k + 2 * p#1#count] = a[p#1]
        p += 1; k += 2                p = p#1#end; k += 2 * p#1#trips

In this code nothing is affine yet. Every variable is an `Access`, and subscripts are lookups.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, takewhile

from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    If,
    Item,
    Let,
    While,
    arrays_written,
    bodies,
    expressions,
    items,
    labels_left,
    rewritten,
)
from loopwright.ir.control import conjunction
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Call, Const, Expr, arrays_read, logical_or, rewrite, walk
from loopwright.ir.types import bool_, i64
from loopwright.normalise.induction import (
    Induction,
    advanced,
    closing_step,
    difference,
    leading_tests,
    limit_of,
    rotated,
    staying_test,
    trip_count,
)
from loopwright.normalise.scalars import with_values
from loopwright.normalise.substitution import Integers, Known, LoopForm, Substituter, forget

# Looking for induction variables walks a loop's body a few times, at each level.
_MOST_LEVELS = 5
_ALWAYS = Const(True, bool_)


@dataclass(frozen=True)
class Propagated:
    """Nothing in `code` reads what it assigns to a `virtual` variable.

    Each loop has its induction, by its iterator. Its test changes only with that, and its exits
    go to a block round it.
    """

    code: Code
    virtual: frozenset[str]
    inductions: Mapping[str, Induction]

    def bounds(self, loop: While) -> tuple[Expr, ...]:
        induction = self.inductions[loop.iterator]
        return induction.start, loop.test, induction.step

    def reads(self, ignoring: Collection[str] = ()) -> set[str]:
        """What it reads, but for its assignments to `ignoring`."""
        found: set[str] = set()
        for item in items(self.code):
            if isinstance(item, While):
                found |= arrays_read(*self.bounds(item))
            elif not isinstance(item, Assign):
                found |= arrays_read(*expressions(item))
            elif item.target.array not in ignoring:
                found |= arrays_read(item.value, *item.target.lookups)
        return found

    def rewritten(self, change: Callable[[Expr], Expr]) -> "Propagated":
        inductions = {
            name: replace(each, start=rewrite(each.start, change), step=rewrite(each.step, change))
            for name, each in self.inductions.items()
        }
        return Propagated(rewritten(self.code, change, {}), self.virtual, inductions)


def propagate(code: Code, integers: Integers) -> Propagated:
    indices = _index_variables(code, integers.cells)
    needed = set(integers.stored)
    while True:
        substitution = _Propagation(arrays_written(code), indices, integers)
        # A variable that needs no storage still holds what it did before.
        entry: Known = {n: integers.cells[n] for n in indices - needed if n in integers.inputs}
        result = substitution.block(code, entry)
        if substitution.unknown <= needed:
            return Propagated(result, frozenset(indices - needed), substitution.inductions)
        needed |= substitution.unknown


def _index_variables(code: Code, scalars: Collection[str]) -> set[str]:
    """The written ones whose values reach a subscript, a loop or a condition."""
    reached: set[str] = set()
    sources: dict[str, set[str]] = {}
    for item in items(code):
        parts = (part for expr in expressions(item) for part in walk(expr))
        reached.update(*(arrays_read(*part.lookups) for part in parts if isinstance(part, Access)))
        if isinstance(item, Assign):
            sources.setdefault(item.target.array, set()).update(arrays_read(item.value))
        else:
            reached |= arrays_read(*expressions(item))
    eligible = sources.keys() & scalars
    found: set[str] = set()
    while new := (reached & eligible) - found:
        found |= new
        reached.update(*(sources[name] for name in new))
    return found


@dataclass
class _Recurrences:
    """What one iteration does to each induction variable."""

    steps: dict[str, Expr] = field(default_factory=dict)
    # The variables whose first values it takes in turn, from its own on.
    cycles: dict[str, list[str]] = field(default_factory=dict)
    starts: Known = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [*self.steps, *self.cycles]

    def after(self, count: Expr) -> Known:
        """Their values after so many iterations."""
        starts = self.starts
        values = {name: advanced(starts[name], count, step) for name, step in self.steps.items()}
        for name, cycle in self.cycles.items():
            values[name] = rotated([starts[each] for each in cycle], count)
        return values


class _Propagation(Substituter):
    def _named(self, name: str, value: Expr, place: Place, code: list[Item]) -> Expr:
        """A symbol for the value as it is at the end of `code`."""
        symbol = self._symbol(Access(name, value.dtype))
        code.append(Let(symbol.array, value, place))
        return symbol

    def _kept(self, name: str, expr: Expr, known: Known, place: Place, code: list[Item]) -> Expr:
        value = self._value(expr, known)
        return value if self._is_stable(expr, known) else self._named(name, value, place, code)

    def _may_trap(self, expr: Expr) -> bool:
        """Whether it must not be evaluated sooner than the source does."""
        calls = (part for part in walk(expr) if isinstance(part, Call) and part.dtype.is_integer)
        divisors = arrays_read(
            *(call.args[1] for call in calls if call.op.endswith(("div", "mod")))
        )
        is_direct = arrays_read(expr).isdisjoint(self._integers.indirect)
        return not (is_direct and divisors.issubset(self._integers.constants))

    def _recurrences(self, loop: While, known: Known, closing: list[str]) -> _Recurrences:
        """Those of the variables that are not `closing`, from trials with a symbol for each."""
        changed = arrays_written(loop.body)
        names = sorted(changed & self._indices - {*closing})
        if not self._integers.derives or _height(loop) > _MOST_LEVELS:
            return _Recurrences()
        unknown, inductions = self.unknown, self.inductions
        found = _Recurrences()
        self._trials += 1
        while names:
            self.unknown, self.inductions = set(), {}
            firsts = {name: self._symbol(self._integers.cells[name]) for name in names + closing}
            ends = {name: value for name, value in known.items() if name not in changed} | firsts
            body = self._inside(loop.label, [*firsts], loop.body, ends)
            varying = arrays_read(*firsts.values()) | self._symbols_in(body)
            ends = {name: ends[name] for name in names if name in ends.keys() - self.unknown}
            found = _Recurrences({}, _cycles(firsts, ends))
            for name, end in ends.items():
                if end.dtype.is_integer and name not in found.cycles:
                    step = difference(end, firsts[name], end.dtype.bits)
                    if varying.isdisjoint(arrays_read(step)) and not self._may_trap(step):
                        found.steps[name] = step
            if len(found.names) == len(names):
                break
            names = sorted(found.names)
        self._trials -= 1
        self.unknown, self.inductions = unknown, inductions
        return found

    def loop(self, loop: While, known: Known) -> Code:
        code: list[Item] = []
        cells, place, changed = self._integers.cells, loop.place, arrays_written(loop.body)
        form = self._integers.forms.get(loop.label, LoopForm.VARIABLE)
        tests, body = leading_tests(loop)
        loop, runs_once = replace(loop, body=body), False
        if form is LoopForm.VARIABLE and not tests and (last := self._last_test(loop, known)):
            tests, loop, runs_once = {last.test: last.place}, replace(loop, body=body[:-1]), True
        loop, found = self._variables(loop, known, code)
        # The iterator is the first variable that is tested, or else one with a plain step.
        tested = [name for name in found.steps if name in arrays_read(*tests)]
        fixed = (name for name, step in found.steps.items() if isinstance(step, Const))
        leader = next(chain(tested, fixed), None)
        follows = leader if form is LoopForm.VARIABLE else None
        is_stable = leader in known or not follows
        found.starts = {
            name: self._value(cells[name], known)
            if name == follows
            else self._kept(f"{name}_first", cells[name], known, place, code)
            for name in found.names
        }
        forget(known, changed)
        trips = None
        if leader and is_stable and not runs_once and self._integers.derives:
            trips = self._trips(loop, [*tests], leader, found, known, form)

        bound: Expr | None = None
        if follows:
            own = self._symbol(cells[follows])
            induction = Induction(
                loop.label, follows, own, found.starts[follows], found.steps[follows]
            )
            known |= found.after(induction.count) | {follows: own}
            bound = self._take_bound(tests, induction, changed, known)
            if bound is not None and runs_once:
                bound = logical_or(Call("eq", (induction.count, Const(0, i64)), bool_), bound)
        else:
            own = self._symbol(Access(f"{leader}_count" if leader else "count", i64))
            title = tested[0] if tested else loop.name
            induction = Induction(loop.label, title, own, Const(0, i64), Const(1, i64))
            known |= found.after(own)
            if trips is not None:
                bound = Call("lt", (own, self._named(f"{leader}_trips", trips, place, code)), bool_)
                trips = None
                del tests[next(iter(tests))]
        self.inductions[own.array] = induction
        checks = (If(test, (), (Exit(loop.label, at),), at) for test, at in tests.items())
        body = self._inside(loop.label, found.names, (*checks, *loop.body), known)
        forget(known, changed)

        made: list[Item] = [
            While(induction.title, own.array, own.array, bound or _ALWAYS, body, place)
        ]
        if bound is not None:
            # A loop round this one can see through a formula for the trips, but not a symbol.
            known |= found.after(trips or induction.trips)
            if follows and not (trips and self._is_deferred(follows)):
                known[follows] = induction.end
            stored = (name for name in found.names if not self._is_deferred(name))
            made += (Assign(cells[name], known[name], place, numbered=False) for name in stored)
        if loop.label not in labels_left(body):
            return (*code, *made)
        forget(known, changed)
        return (*code, Block(loop.label, tuple(made), place))

    def _last_test(self, loop: While, known: Known) -> If | None:
        """That of `do ... while (i < n)`, if it is one of induction variables alone."""
        last = staying_test(loop.body[-1], loop.label) if loop.body else None
        if last is None or last.then or self._may_trap(with_values(last.test, known)):
            return None
        rest = replace(loop, body=loop.body[:-1])
        moving = arrays_read(last.test) & arrays_written(rest.body)
        return (
            last if moving and moving <= self._recurrences(rest, known, []).steps.keys() else None
        )

    def _variables(self, loop: While, known: Known, code: list[Item]) -> tuple[While, _Recurrences]:
        """Its induction variables. A step that closes the body is taken out of that."""
        steps = {}
        match closing_step(loop.body):
            case Access(name), step if name in self._indices and not self._may_trap(
                self._value(step, known)
            ):
                steps[name] = self._kept(f"{name}_step", step, known, loop.place, code)
                loop = replace(loop, body=loop.body[:-1])
        found = self._recurrences(loop, known, [*steps])
        return loop, replace(found, steps=steps | found.steps)

    def _trips(
        self,
        loop: While,
        tests: list[Expr],
        leader: str,
        found: _Recurrences,
        known: Known,
        form: LoopForm,
    ) -> Expr | None:
        """How often the first test holds, where that is plain and of use."""
        is_alone = len(tests) == 1
        if not tests or form is LoopForm.OPEN or (form is LoopForm.VARIABLE and not is_alone):
            return None
        must_end, step = is_alone and not labels_left(loop.body), found.steps[leader]
        limit = limit_of(tests[0], self._integers.cells[leader], step, must_end=must_end)
        if limit is None or not arrays_read(limit.value).isdisjoint(
            {*arrays_written(loop.body), *found.names}
        ):
            return None
        if form is LoopForm.VARIABLE and not self._is_stable(limit.value, known):
            return None
        limit = limit._replace(value=self._value(limit.value, known))
        return trip_count(found.starts[leader], step, limit)

    def _take_bound(
        self, tests: dict[Expr, Place], induction: Induction, changed: Collection[str], known: Known
    ) -> Expr | None:
        """Those tests that change only with the iterator, as one. They leave `tests`."""
        symbols = arrays_read(induction.iterator, induction.count)

        def is_bound(test: Expr) -> bool:
            parts = (p for p in walk(with_values(test, known)) if isinstance(p, Access))
            is_fixed = all(arrays_read(*part.lookups).isdisjoint(symbols) for part in parts)
            return is_fixed and arrays_read(test).intersection(changed) <= known.keys()

        bounds = list(takewhile(is_bound, tests))
        later = filter(is_bound, [*tests][len(bounds) :])
        bounds += [test for test in later if not self._may_trap(with_values(test, known))]
        joined = conjunction(bounds)
        if joined is None or arrays_read(value := self._value(joined, known)).isdisjoint(symbols):
            return None
        for test in bounds:
            del tests[test]
        return value


def _cycles(firsts: Mapping[str, Access], ends: Known) -> dict[str, list[str]]:
    """The variables that only pass their values round."""
    owners: dict[Expr, str] = {symbol: name for name, symbol in firsts.items()}
    sources = {name: owners[end] for name, end in ends.items() if end in owners}
    found = {}
    for name in sources:
        cycle = [name]
        while (source := sources.get(cycle[-1])) is not None and source not in cycle:
            cycle.append(source)
        if source == name:
            found[name] = cycle
    return found


def _height(item: Item) -> int:
    inner = (_height(each) for body in bodies(item) for each in body)
    return max(inner, default=0) + isinstance(item, While)
