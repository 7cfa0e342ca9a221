"""Plain code becomes structured code: loops get domains, and conditions go into them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from loopwright.frontend.c.indices import AffineViews
from loopwright.frontend.c.operators import convert, limits, signed
from loopwright.frontend.c.plain import (
    CountedLoop,
    If,
    Plain,
    SameRows,
    Shape,
    Storage,
    Variable,
    read,
    read_in,
    with_values,
    written,
)
from loopwright.frontend.c.propagation import Propagated, end_of, variable_of
from loopwright.frontend.cases import is_too_fine
from loopwright.ir import code as ir
from loopwright.ir.affine import TRUE, Affine, Condition, Constraint, conjuncts, maximum, var
from loopwright.ir.code import Assign, Code, For
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    cast,
    logical_not,
    operands,
    walk,
    with_operands,
)
from loopwright.ir.names import variants
from loopwright.ir.types import bool_
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.polynomial import Polynomial
from loopwright.poly.arithmetic import greatest, implies, least, satisfiable

MOST_LOOPS = 32


@dataclass(frozen=True)
class Use:
    """One access in the source. Each subscript is a polynomial, or else depends on data."""

    storage: Storage
    subscripts: tuple[Polynomial | None, ...]
    values: tuple[Expr, ...]
    context: Instances
    place: Place
    writes: bool


class Store(Exception):
    """This variable's last value depends on data, so it needs statements of its own."""

    def __init__(self, name: str) -> None:
        self.name = name


class Analysis:
    """In `code`, the access to `uses[k]` is named `@k` until every array's layout is known.

    Assignments to virtual variables stay in it only for those that are `wanted` afterwards.
    """

    def __init__(
        self,
        propagated: Propagated,
        storages: Mapping[str, Storage],
        wanted: Collection[str],
        reserved: Collection[str],
    ) -> None:
        self._storages, self._virtual, self._wanted = storages, propagated.virtual, wanted
        self._changing = written(propagated.code) - propagated.virtual
        self.taken = {*storages, *reserved}
        self.indices = AffineViews(storages, self._changing, self.taken, self._value)
        self.uses: list[Use] = []
        # Each with its extents by dimension, of which one that is not affine is None.
        self.shapes: dict[Variable, list[tuple[Shape, dict[int, Affine | None], Instances]]] = {}
        # The names that iterators may take: those of variables that are not in the program.
        self._free = set(self._virtual - read_in(propagated.code)).difference(reserved)
        self._ends = read_in(propagated.code, ignoring=self._virtual - set(wanted))
        self._place = Place("")
        self.code = self._block(propagated.code, Instances())

    def _block(self, code: Plain, context: Instances) -> Code:
        result: list[ir.Item] = []
        for item in code:
            self._place = item.place
            match item:
                case Assign(target) if target.array in self._virtual:
                    result += self._final(item, context) if target.array in self._wanted else ()
                case Assign(target, value):
                    value = self._value(value, context)
                    target = self._access(target, context, writes=True)
                    result.append(replace(item, target=target, value=value))
                case If():
                    result.append(self._if(item, context))
                case CountedLoop():
                    result.append(self._for(item, context))
                case SameRows():
                    self._same_rows(item, context)
                case Shape(_, extents):
                    known = (self.indices.function(e, context) if e else None for e in extents)
                    shape = item, dict(enumerate(known, item.first)), context
                    self.shapes.setdefault(item.variable, []).append(shape)
        return tuple(result)

    def _same_rows(self, item: SameRows, context: Instances) -> None:
        for change in filter(None, item.extents):
            gap = self.indices.function(change, context)
            if gap is None or not self.indices.assumptions.assume([(gap.equals(0), context)]):
                raise SourceError("a cast to rows of another length is not supported", item.place)

    def _final(self, item: Assign, context: Instances) -> Code:
        view = self.indices.attempt(lambda: self.indices.unwrapped(item.value, context))
        if view is None or not context.certain:
            raise Store(item.target.array)
        return (Assign(item.target, Index(view), item.place, numbered=False),)

    def _if(self, item: If, context: Instances) -> ir.If:
        test = self._test(item.test, context)
        then = self._block(item.then, _under(test, context))
        otherwise = self._block(item.otherwise, _under(logical_not(test), context))
        return ir.If(test, then, otherwise, item.place)

    def _for(self, loop: CountedLoop, context: Instances) -> For:
        name = variable_of(loop.iterator.array)
        title = self._storages[name].variable.name
        if len(context.iterators) == MOST_LOOPS:
            raise SourceError(f"loops are nested over the limit of {MOST_LOOPS} deep", loop.place)
        iterator = next(
            each
            for each in variants(title)
            if each not in context.iterators and (each in self._free or each not in self.taken)
        )
        self.taken.add(iterator)
        self._free.add(iterator)
        start, step = self._start(loop, title, context), self._step(loop, title, context)
        travelled = (var(iterator) - start) * (1 if step > 0 else -1)
        ahead = replace(
            context.under((travelled >= 0) & (travelled % abs(step)).equals(0)),
            iterators=(*context.iterators, iterator),
            travelled=(*context.travelled, travelled),
        )
        self.indices.positions[loop.iterator.array] = var(iterator)
        running = self.indices.attempt(lambda: self._running(loop, start, step, ahead))
        if running is None and step < 0 and loop.iterator.dtype.kind == "uint":
            running = self.indices.attempt(lambda: self._until_wrapped(loop, step, ahead))
        if running is None:
            raise SourceError(self._not_affine(f"the bound of `{title}`", loop.test), loop.place)
        if end_of(loop.iterator).array in self._ends:
            end = _first_failure(running, start, step, ahead)
            assert end is not None
            self.indices.ends[end_of(loop.iterator).array] = end
        body = self._block(loop.body, ahead.under(running))
        return For(title, iterator, start, step, running, body, loop.place)

    def _start(self, loop: CountedLoop, title: str, context: Instances) -> Affine:
        first = loop.start
        assert first is not None
        view = self.indices.unwrapped if _wraps(loop.iterator) else self.indices.affine
        if (start := self.indices.attempt(lambda: view(first, context))) is None:
            raise SourceError(self._not_affine(f"the start of `{title}`", first), loop.place)
        if start.is_constant and isinstance(first, Const) and abs(first.value) < 2**32:
            return Affine((), int(first.value))
        return start

    def _step(self, loop: CountedLoop, title: str, context: Instances) -> int:
        self.indices.pin(read(loop.step))
        step = self.indices.function(loop.step, context)
        dtype = loop.iterator.dtype
        if step is None or not step.is_constant or not signed(step.constant, dtype):
            message = f"the step of `{title}` must be a constant other than zero"
            raise SourceError(message, loop.place)
        return signed(step.constant, dtype)

    def _running(self, loop: CountedLoop, start: Affine, step: int, ahead: Instances) -> Condition:
        """The loop's test, in a form that stays false once it has failed."""
        indices, iterator, dtype = self.indices, ahead.iterators[-1], loop.iterator.dtype
        position, test = var(iterator), loop.test
        if _wraps(loop.iterator):
            test = with_values(test, {loop.iterator.array: convert(Index(position), dtype)})
        running = indices.tidy(indices.test(test, ahead), ahead)
        if not _is_bound(running, iterator, step):
            running = self._as_bound(loop, test, running, start, step, ahead)
        # The test is evaluated once more than the body, and claims nothing beyond that.
        tested = position.equals(start) | running.substitute({iterator: position - step})
        indices.restrict_claims(iterator, tested)
        if _wraps(loop.iterator):
            indices.claim(indices.within(position, dtype), ahead.under(running))
        return running

    def _as_bound(
        self,
        loop: CountedLoop,
        test: Expr,
        running: Condition,
        start: Affine,
        step: int,
        ahead: Instances,
    ) -> Condition:
        iterator = ahead.iterators[-1]
        position, outside = var(iterator), _outside(ahead)
        if isinstance(test, Call) and test.op == "ne":
            gap = self.indices.affine(test.args[0], ahead) - self.indices.affine(
                test.args[1], ahead
            )
            gap *= -1 if gap.coefficient(iterator) * step > 0 else 1
            if gap.is_linear and abs(gap.coefficient(iterator)) == 1:
                distance = gap.substitute({iterator: start})
                self.indices.claim((distance >= 0) & (distance % abs(step)).equals(0), outside)
                return gap > 0
        end = _first_failure(running, start, step, ahead)
        ends = Instances(ahead.iterators[-1:], ahead.where & ~running).reached
        if end is None or not implies(Instances(ahead.iterators[-1:], ahead.where).reached, ends):
            if _wraps(loop.iterator):
                self.indices.claim(~TRUE, outside)
                return ~TRUE
            raise SourceError("this loop may never end", loop.place)
        return position < end if step > 0 else position > end

    def _until_wrapped(self, loop: CountedLoop, step: int, ahead: Instances) -> Condition:
        """For `i < n` or `i != -1` on an unsigned `i` that counts down through zero."""
        position, top = var(ahead.iterators[-1]), limits(loop.iterator.dtype)[1]
        match loop.test:
            case Call("ne", (own, Const(value))) if (own, value, step) == (loop.iterator, top, -1):
                pass
            case Call("lt" | "le" | "gt" | "ge", args) if loop.iterator in args:
                holds = self.indices.test(loop.test, ahead)
                wrapped = holds.substitute({ahead.iterators[-1]: Affine((), top + 1 + step)})
                self.indices.claim(holds, ahead.under(position >= 0))
                self.indices.claim(~wrapped, _outside(ahead))
            case _:
                self.indices.claim(~TRUE, ahead)
        self.indices.claim(
            self.indices.within(position, loop.iterator.dtype), ahead.under(position >= 0)
        )
        start = greatest(position, ahead.iterators[-1:], ahead.where)
        assert start is not None
        self.indices.claim(start >= step, _outside(ahead))
        return position >= 0

    def _not_affine(self, what: str, expr: Expr) -> str:
        accesses = [
            part for part in walk(expr) if isinstance(part, Access) and "#" not in part.array
        ]
        data = [each for each in accesses if each.array in self._changing or each.lookups]
        if data:
            name = self._storages[data[0].array].variable.name
            return f"{what} depends on the data in `{name}`, which is not supported"
        if any(part.dtype.is_float for part in walk(expr)):
            return f"{what} is a floating-point number: convert it to an integer first"
        return f"{what} is not an affine function of iterators and sizes, or wraps around"

    def _value(self, expr: Expr, context: Instances) -> Expr:
        match expr:
            case Access(name) if "#" in name:
                known = self.indices.positions.get(name) or self.indices.ends[name]
                return cast(Index(known), expr.dtype)
            case Access():
                return self._access(expr, context, writes=False)
            case Call() | Select() if expr.dtype == bool_:
                return self._test(expr, context)
        return self._parts(expr, context)

    def _test(self, test: Expr, context: Instances) -> Expr:
        if (condition := self.indices.condition(test, context)) is None:
            return (self._value if isinstance(test, Access) else self._parts)(test, context)
        if any(is_too_fine(each, context.where) for each in (condition, ~condition)):
            return self._opaque(test, context)
        return Holds(self.indices.tidy(condition, context))

    def _parts(self, expr: Expr, context: Instances) -> Expr:
        if not isinstance(expr, Select):
            return with_operands(expr, tuple(self._value(part, context) for part in operands(expr)))
        test = self._test(expr.condition, context)
        then = self._value(expr.then, _under(test, context))
        return Select(test, then, self._value(expr.otherwise, _under(logical_not(test), context)))

    def _opaque(self, test: Expr, context: Instances) -> Expr:
        """The test as it is written, to be evaluated like one that depends on data."""
        if isinstance(test, Access) or test.dtype != bool_:
            return self._value(test, context.maybe())
        return with_operands(test, tuple(self._opaque(part, context) for part in operands(test)))

    def _access(self, access: Access, context: Instances, writes: bool) -> Access:
        views = tuple(self.indices.polynomial(each, context) for each in access.lookups)
        values = tuple(
            Index(view.affine) if view and view.affine is not None else self._value(each, context)
            for each, view in zip(access.lookups, views, strict=True)
        )
        self.uses.append(
            Use(self._storages[access.array], views, values, context, self._place, writes)
        )
        return Access(f"@{len(self.uses) - 1}", access.dtype)


def _wraps(iterator: Access) -> bool:
    return iterator.dtype.kind == "uint" or iterator.dtype.bits < 32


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


def _under(test: Expr, context: Instances) -> Instances:
    """Where the test holds. Of `i < n && a[i] > 0`, the first half is known."""
    match test:
        case Holds(condition):
            return context.under(condition)
        case Select(first, second, Const(False)):
            return _under(second, _under(first, context))
        case Call("not", (Select(first, Const(True), second),)):
            return _under(logical_not(second), _under(logical_not(first), context))
    return context.maybe()
