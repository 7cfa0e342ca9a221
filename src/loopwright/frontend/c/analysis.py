"""The reader's code becomes affine where it can: loops get domains, and conditions go into them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from loopwright.frontend.c.headers import LoopHeader
from loopwright.frontend.c.indices import AffineViews
from loopwright.frontend.c.variables import DeclaredExtent, MustBeZero, Note, Storage, Variable
from loopwright.frontend.cases import is_too_fine
from loopwright.ir.affine import FALSE, Affine, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    While,
    arrays_written,
    labels_left,
)
from loopwright.ir.errors import Place, SourceError
from loopwright.ir.expr import (
    Access,
    Call,
    Const,
    Expr,
    Holds,
    Index,
    Select,
    arrays_read,
    cast,
    logical_not,
    operands,
    with_operands,
)
from loopwright.ir.names import fresh, variants
from loopwright.ir.types import bool_, i64
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.induction import is_symbol
from loopwright.normalise.polynomial import Polynomial
from loopwright.normalise.propagation import Propagated
from loopwright.poly.arithmetic import implies

MOST_LOOPS = 32


@dataclass(frozen=True)
class SourceAccess:
    """One access in the source. Each subscript is a polynomial, or else depends on data."""

    storage: Storage
    subscripts: tuple[Polynomial | None, ...]
    values: tuple[Expr, ...]
    context: Instances
    place: Place
    writes: bool


class KnownExtent(NamedTuple):
    """The extent that a type gives one dimension, or None if that is not affine."""

    dimension: int
    extent: Affine | None
    context: Instances
    place: Place


class NeedsStorage(Exception):
    """This variable's last value depends on data, so it needs statements of its own."""

    def __init__(self, name: str) -> None:
        self.name = name


class AffineAnalysis:
    """In `code`, the access to `uses[k]` is named `@k` until every array's layout is known.

    Assignments to virtual variables stay in it only for those that are `wanted` afterwards. If it
    `prunes`, the arms that can never be taken do not.
    """

    def __init__(
        self,
        propagated: Propagated,
        storages: Mapping[str, Storage],
        wanted: Collection[str],
        reserved: Collection[str],
        notes: Mapping[str, Note],
        *,
        prunes: bool,
    ) -> None:
        self._storages, self._virtual, self._wanted = storages, propagated.virtual, wanted
        self._inductions, self._notes, self._prunes = propagated.inductions, notes, prunes
        self._changing = arrays_written(propagated.code) - propagated.virtual
        self.taken = {*storages, *reserved}
        self.indices = AffineViews(storages, self._changing, self.taken, self._value)
        self.uses: list[SourceAccess] = []
        self.shapes: dict[Variable, list[KnownExtent]] = {}
        # The names that iterators may take: those of variables that are not in the program.
        self._free = set(self._virtual - propagated.reads()).difference(reserved)
        self._ends = propagated.reads(ignoring=self._virtual - set(wanted))
        self._place = Place("")
        self.code = self._block(propagated.code, Instances())

    def _block(self, code: Code, context: Instances) -> Code:
        result: list[Item] = []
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
                    result += self._if(item, context)
                case While():
                    result += self._loop(item, context)
                case Let():
                    result += self._let(item, context)
                case Block(_, body):
                    result.append(replace(item, body=self._block(body, context)))
                case Exit():
                    return (*result, item)
            context = context.maybe() if labels_left((item,)) else context
        return tuple(result)

    def _final(self, item: Assign, context: Instances) -> Code:
        view = self.indices.attempt(lambda: self.indices.unwrapped(item.value, context))
        if view is None or not context.certain:
            raise NeedsStorage(item.target.array)
        return (Assign(item.target, Index(view), item.place, numbered=False),)

    def _if(self, item: If, context: Instances) -> Code:
        test = self._test(item.test, context)
        if (decided := self._outcome(test, context)) is not None:
            return self._block(item.then if decided else item.otherwise, context)
        then = self._block(item.then, _under(test, context))
        otherwise = self._block(item.otherwise, _under(logical_not(test), context))
        return (If(test, then, otherwise, item.place),)

    def _outcome(self, test: Expr, context: Instances) -> bool | None:
        if not (self._prunes and isinstance(test, Holds)):
            return None
        cases = ((True, test.condition), (False, ~test.condition))
        return next((outcome for outcome, when in cases if implies(context.where, when)), None)

    def _let(self, item: Let, context: Instances) -> Code:
        match self._notes.get(item.name):
            case DeclaredExtent(variable, dimension):
                extent = self.indices.function(item.value, context)
                shape = KnownExtent(dimension, extent, context, item.place)
                self.shapes.setdefault(variable, []).append(shape)
            case MustBeZero(refusal):
                gap = self.indices.function(item.value, context)
                if gap is None or not self.indices.assume(gap.equals(0), context):
                    raise SourceError(refusal, item.place)
            case _ if size := self.indices.size(item.value, context):
                self.indices.ends[item.name] = size
            case _:
                named = self._named(item.name.partition("#")[0], item.value, context)
                self.indices.from_data[item.name] = var(named.name)
                return (named,)
        return ()

    def _named(self, wanted: str, value: Expr, context: Instances) -> Let:
        self.taken.add(name := fresh(wanted, self.taken))
        return Let(name, cast(self._value(value, context), i64), self._place)

    def _loop(self, loop: While, context: Instances) -> Code:
        induction, views = self._inductions[loop.iterator], self.indices
        if len(context.iterators) == MOST_LOOPS:
            raise SourceError(f"loops are nested over the limit of {MOST_LOOPS} deep", loop.place)
        iterator = next(
            each
            for each in variants(self._users_name(induction.wanted_name))
            if each not in context.iterators and (each in self._free or each not in self.taken)
        )
        self.taken.add(iterator)
        self._free.add(iterator)
        header = LoopHeader(views, loop, induction, iterator, context, self._named)
        start, step, sign = header.start, header.step, 1 if header.step > 0 else -1
        counts = views.positions if header.has_affine_start else views.from_data
        counts[induction.count.array] = (var(iterator) - start) * sign // abs(step)
        if not self._ends.isdisjoint(arrays_read(induction.end, induction.trips)):
            end, ends = header.end(), views.from_data if header.lets else views.ends
            ends[induction.end.array] = end
            ends[induction.trips.array] = (end - start) * sign // abs(step)
        inside = header.inside
        if labels_left(loop.body):
            is_first = var(iterator).equals(start) if header.has_affine_start else FALSE
            inside = replace(inside, surely=inside.surely & is_first)
        body = self._block(loop.body, inside)
        title = self._users_name(induction.title)
        return *header.lets, For(title, iterator, start, step, header.running, body, loop.place)

    def _users_name(self, name: str) -> str:
        return self._storages[name].variable.name if name in self._storages else name

    def _value(self, expr: Expr, context: Instances) -> Expr:
        match expr:
            case Access(name) if is_symbol(name):
                views = self.indices
                known = views.positions.get(name) or views.ends.get(name) or views.from_data[name]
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
        if (decided := self._outcome(test, context)) is not None:
            return self._value(expr.then if decided else expr.otherwise, context)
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
            SourceAccess(self._storages[access.array], views, values, context, self._place, writes)
        )
        return Access(f"@{len(self.uses) - 1}", access.dtype)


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
