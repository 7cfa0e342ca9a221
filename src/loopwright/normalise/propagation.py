"""Integer variables that only name a subscript or a bound are replaced by their values.

After `row = i * m` the access `a[row + j]` is `a[i * m + j]`, and `row` needs no storage. An
induction variable is such a variable too: in a loop its value is a function of the loop's iterator.

    while p < end:                    while p#1 < end:          p#1 starts at p, and moves by 1
        out[k] = a[p]          ->         out[k + 2 * p#1#count] = a[p#1]
        p += 1; k += 2                p = p#1#end; k += 2 * p#1#trips

In this code nothing is affine yet. Every variable is an `Access`, and subscripts are lookups.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import takewhile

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
from loopwright.ir.control import conjunction, tests_in
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Call, Const, Expr, arrays_read, logical_or, rewrite, walk
from loopwright.ir.types import bool_, i64
from loopwright.normalise.induction import (
    Induction,
    advanced,
    closing_step,
    difference,
    limit_of,
    rotated,
    staying_test,
    trip_count,
    with_leading_tests,
)
from loopwright.normalise.jumps import always_exits
from loopwright.normalise.scalars import is_small, with_values

_LONG_RUN = 16
# Looking for induction variables walks a loop's body a few times, at each level.
_MOST_LEVELS = 5
_ALWAYS = Const(True, bool_)
_Known = dict[str, Expr]


class LoopForm(IntEnum):
    """What the iterator of a loop is. Each form serves where the one before does not."""

    VARIABLE = 0
    # It counts up to a number of trips that is computed first.
    TRIPS = 1
    # It counts until an exit is taken.
    OPEN = 2


@dataclass(frozen=True)
class Integers:
    """The integer scalars of some code."""

    cells: Mapping[str, Access]
    # Those that have a value before it.
    inputs: Collection[str]
    # The storage, of any kind, that may not exist where the code does not touch it.
    indirect: Collection[str]
    # Whether to replace those that a loop steps other than by its last statement.
    derives: bool
    # Those that keep their assignments whatever reads them.
    stored: set[str] = field(default_factory=set)
    # By label.
    forms: dict[str, LoopForm] = field(default_factory=dict)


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
        substitution = _Substitution(arrays_written(code), indices, integers)
        # A variable that needs no storage still holds what it did before.
        entry: _Known = {n: integers.cells[n] for n in indices - needed if n in integers.inputs}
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

    @property
    def names(self) -> list[str]:
        return [*self.steps, *self.cycles]

    def after(self, name: str, count: Expr, starts: _Known) -> Expr:
        if name in self.steps:
            return advanced(starts[name], count, self.steps[name])
        return rotated([starts[each] for each in self.cycles[name]], count)


class _Substitution:
    def __init__(self, changing: Collection[str], indices: set[str], integers: Integers) -> None:
        self._changing, self._indices, self._integers = set(changing), indices, integers
        self.inductions: dict[str, Induction] = {}
        # The index variables that were read where their value was not known.
        self.unknown: set[str] = set()
        self._symbols = self._trials = 0
        # Each label round the current item, with the induction variables of its loop. Those are
        # stored only as the loop is left.
        self._open: list[tuple[str, list[str]]] = []

    def block(self, code: Code, known: _Known) -> Code:
        """`known` is brought up to date."""
        result: list[Item] = []
        for item in code:
            match item:
                case Assign():
                    result += self._set(item, known)
                case Let(_, value):
                    result.append(replace(item, value=self._value(value, known)))
                case If():
                    result.append(self._if(item, known))
                case While():
                    result += self._loop(with_leading_tests(item), known)
                case Block(label, body):
                    result.append(replace(item, body=self._inside(label, [], body, known)))
                    _forget(known, arrays_written(body))
                case Exit():
                    result += (*self._leaving(item, known), item)
        return tuple(result)

    def _inside(self, label: str, variables: list[str], body: Code, known: _Known) -> Code:
        self._open.append((label, variables))
        result = self.block(body, known)
        self._open.pop()
        return result

    def _is_deferred(self, name: str, depth: int | None = None) -> bool:
        return any(name in variables for _, variables in self._open[:depth])

    def _leaving(self, item: Exit, known: _Known) -> Iterator[Assign]:
        depth = max(at for at, (label, _) in enumerate(self._open) if label == item.label)
        for name in dict.fromkeys(n for _, variables in self._open[depth:] for n in variables):
            if not self._is_deferred(name, depth):
                cell = self._integers.cells[name]
                yield Assign(cell, self._value(cell, known), item.place, numbered=False)

    def _if(self, item: If, known: _Known) -> If:
        test, names = self._value(item.test, known), arrays_written((item,))
        before = {name: known[name] for name in names if name in known}
        arms, ends = [], []
        for arm in bodies(item):
            arms.append(self.block(arm, known))
            end = {name: known.pop(name) for name in names if name in known}
            ends += [] if always_exits(arm) else [end]
            known.update(before)
        _forget(known, names)
        if ends and self._integers.derives:
            # The symbols of an arm mean nothing outside it.
            inner = self._symbols_in(arms[0] + arms[1])
            agreed = (each for each in ends[0].items() if ends[-1].get(each[0]) == each[1])
            known.update({name: v for name, v in agreed if inner.isdisjoint(arrays_read(v))})
        return If(test, arms[0], arms[1], item.place)

    def _symbols_in(self, code: Code) -> set[str]:
        found = {item.name for item in items(code) if isinstance(item, Let)}
        for loop in (self.inductions[e.iterator] for e in items(code) if isinstance(e, While)):
            found |= arrays_read(loop.iterator, loop.end, loop.count, loop.trips)
        return found

    def _set(self, item: Assign, known: _Known) -> Code:
        name, value = item.target.array, self._value(item.value, known)
        if name not in self._indices:
            target = self._value(item.target, known)
            assert isinstance(target, Access)
            return (replace(item, target=target, value=value),)
        # A variable whose value is known from this code has been stored to already.
        is_sparing = item.if_changed and known.get(name, item.target) == item.target
        if self._is_stable(item.value, known) and is_small(value):
            known[name] = _shortened(value)
        else:
            known.pop(name, None)
            self._lose({name})
        return (
            () if self._is_deferred(name) else (replace(item, value=value, if_changed=is_sparing),)
        )

    def _is_stable(self, expr: Expr, known: _Known) -> bool:
        """Whether what it stands for now does not change with later assignments."""
        return (arrays_read(expr) & self._changing) <= known.keys()

    def _value(self, expr: Expr, known: _Known) -> Expr:
        self._lose(self._indices.intersection(arrays_read(expr)) - known.keys())
        return with_values(expr, known)

    def _lose(self, names: set[str]) -> None:
        self.unknown |= names
        # Only the size of a value can make it unknown here, and not in the trial before.
        if not self._trials and any(map(self._is_deferred, names)):
            raise RecursionError

    def _symbol(self, like: Access) -> Access:
        self._symbols += 1
        return replace(like, array=f"{like.array}#{self._symbols}")

    def _named(self, name: str, value: Expr, place: Place, code: list[Item]) -> Expr:
        """A symbol for the value as it is at the end of `code`."""
        symbol = self._symbol(Access(name, value.dtype))
        code.append(Let(symbol.array, value, place))
        return symbol

    def _kept(self, name: str, expr: Expr, known: _Known, place: Place, code: list[Item]) -> Expr:
        value = self._value(expr, known)
        return value if self._is_stable(expr, known) else self._named(name, value, place, code)

    def _may_trap(self, expr: Expr) -> bool:
        """Whether it must not be evaluated sooner than the source does."""
        return any(
            part.array in self._integers.indirect
            if isinstance(part, Access)
            else isinstance(part, Call)
            and part.op.endswith(("div", "mod"))
            and part.dtype.is_integer
            and not isinstance(part.args[1], Const)
            for part in walk(expr)
        )

    def _recurrences(self, loop: While, known: _Known, closing: list[str]) -> _Recurrences:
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

    def _loop(self, loop: While, known: _Known) -> Code:
        code: list[Item] = []
        cells, place = self._integers.cells, loop.place
        form = self._integers.forms.get(loop.label, LoopForm.VARIABLE)
        loop, runs_once = self._tested_first(loop, known, form)
        changed, steps = arrays_written(loop.body), {}
        if (closing := closing_step(loop)) and (name := closing[0].array) in self._indices:
            step = self._value(closing[1], known)
            if isinstance(step, Const) or not self._may_trap(step):
                steps[name] = self._kept(f"{name}_step", closing[1], known, place, code)
                loop = replace(loop, body=loop.body[:-1])
        found = self._recurrences(loop, known, [*steps])
        found.steps = steps | found.steps
        tested = [name for name in found.steps if name in arrays_read(loop.test)]
        fixed = [name for name, step in found.steps.items() if isinstance(step, Const)]
        leader = next(iter(tested + fixed), None)
        form = form if leader else LoopForm.OPEN
        starts = {
            name: self._value(cells[name], known)
            if name == leader and form is LoopForm.VARIABLE
            else self._kept(f"{name}_first", cells[name], known, place, code)
            for name in found.names
        }
        is_stable = leader in known
        _forget(known, changed)
        bound: Expr | None = None
        trips: Expr | None = None
        tests = list(tests_in(None if loop.test == _ALWAYS else loop.test))
        if leader and tests and (self._integers.derives or form is LoopForm.TRIPS):
            trips = self._trips(loop, tests[0], leader, starts, found.steps, known)
        title = leader if leader and tested else loop.name
        if leader and form is LoopForm.VARIABLE:
            own = self._symbol(cells[leader])
            induction = Induction(loop.label, leader, own, starts[leader], found.steps[leader])
            count: Expr = induction.count
            trips = trips if is_stable and len(tests) == 1 and not runs_once else None
        else:
            count = own = self._symbol(Access(f"{leader}_count" if leader else "count", i64))
            induction = Induction(loop.label, title, own, Const(0, i64), Const(1, i64))
            if form is LoopForm.TRIPS and trips is not None:
                trips = self._named(f"{leader}_trips", trips, place, code)
                bound, tests = Call("lt", (own, trips), bool_), tests[1:]
            leader = None
        self.inductions[own.array] = induction
        known |= {n: own if n == leader else found.after(n, count, starts) for n in found.names}
        if leader:
            symbols = arrays_read(own, count)
            bound, tests = self._bound(loop.test, tests, symbols, changed, known)
            if bound is not None and runs_once:
                bound = logical_or(Call("eq", (count, Const(0, i64)), bool_), bound)
        leaving = (Exit(loop.label, place),)
        checks = (If(test, (), leaving, place) for test in tests)
        body = self._inside(loop.label, found.names, (*checks, *loop.body), known)
        _forget(known, changed)
        made: list[Item] = [While(title, own.array, own.array, bound or _ALWAYS, body, place)]
        for name in found.names if bound is not None else ():
            if name == leader and not (trips is not None and self._is_deferred(name)):
                known[name] = induction.end
            else:
                known[name] = found.after(name, trips or induction.trips, starts)
            if not self._is_deferred(name):
                made.append(Assign(cells[name], known[name], place, numbered=False))
        if loop.label not in labels_left(body):
            return (*code, *made)
        _forget(known, changed)
        return (*code, Block(loop.label, tuple(made), place))

    def _tested_first(self, loop: While, known: _Known, form: LoopForm) -> tuple[While, bool]:
        """With a last test of induction variables as its own, which the first iteration skips."""
        last = loop.body and staying_test(loop.body[-1], loop.label)
        if form is not LoopForm.VARIABLE or loop.test != _ALWAYS or not last or last.then:
            return loop, False
        turned = replace(loop, test=last.test, body=loop.body[:-1])
        moving = arrays_read(last.test) & arrays_written(turned.body)
        steps = self._recurrences(turned, known, []).steps
        is_plain = not self._may_trap(with_values(last.test, known))
        return (turned, True) if is_plain and moving and moving <= steps.keys() else (loop, False)

    def _trips(
        self, loop: While, test: Expr, leader: str, starts: _Known, steps: _Known, known: _Known
    ) -> Expr | None:
        """How often the first of a loop's tests holds, as far as that is plain."""
        cell, must_end = (
            self._integers.cells[leader],
            test == loop.test and not labels_left(loop.body),
        )
        limit = limit_of(test, cell, steps[leader], must_end=must_end)
        if limit is None or not arrays_read(limit.value).isdisjoint(arrays_written(loop.body)):
            return None
        is_kept = self._integers.forms.get(loop.label) is LoopForm.TRIPS
        if not (is_kept or self._is_stable(limit.value, known)):
            return None
        limit = limit._replace(value=self._value(limit.value, known))
        return trip_count(starts[leader], steps[leader], limit)

    def _bound(
        self,
        whole: Expr,
        tests: list[Expr],
        symbols: Collection[str],
        changed: Collection[str],
        known: _Known,
    ) -> tuple[Expr | None, list[Expr]]:
        """The part of a loop's test that changes only with the iterator, and the other parts."""

        def is_bound(test: Expr) -> bool:
            parts = (p for p in walk(with_values(test, known)) if isinstance(p, Access))
            return all(arrays_read(*part.lookups).isdisjoint(symbols) for part in parts) and all(
                name in known for name in arrays_read(test).intersection(changed)
            )

        bounds = list(takewhile(is_bound, tests))
        later = (test for test in tests[len(bounds) :] if is_bound(test))
        bounds += [test for test in later if not self._may_trap(with_values(test, known))]
        joined = whole if bounds == tests else conjunction(bounds)
        if joined is None or arrays_read(value := self._value(joined, known)).isdisjoint(symbols):
            return None, tests
        return value, [test for test in tests if test not in bounds]


def _cycles(firsts: Mapping[str, Access], ends: _Known) -> dict[str, list[str]]:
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


def _shortened(value: Expr) -> Expr:
    """A long run of `k++` adds one constant."""
    rest, total, count = value, 0, 0
    while isinstance(rest, Call) and rest.op in ("add", "sub") and isinstance(rest.args[1], Const):
        total += int(rest.args[1].value) * (1 if rest.op == "add" else -1)
        rest, count = rest.args[0], count + 1
    if count < _LONG_RUN or abs(total) >> (value.dtype.bits - (value.dtype.kind == "int")):
        return value
    return Call("add" if total >= 0 else "sub", (rest, Const(abs(total), value.dtype)), value.dtype)


def _forget(known: _Known, names: Collection[str]) -> None:
    for name in names:
        known.pop(name, None)
