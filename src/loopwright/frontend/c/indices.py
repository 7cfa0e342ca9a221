"""Which integer expressions are functions of iterators and sizes, and on what assumptions.

Signed overflow is undefined, so signed arithmetic is exact. Unsigned arithmetic is exact modulo
its range, and is claimed not to wrap only where its value is observed.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TypeVar

from loopwright.frontend.c.operators import limits, signed
from loopwright.frontend.c.variables import Storage
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Choice,
    Condition,
    Junction,
    choose,
    maximum,
    minimum,
    var,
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
    arrays_read,
    cast,
    walk,
)
from loopwright.ir.names import fresh
from loopwright.ir.types import DType, bool_, i64
from loopwright.normalise.assumptions import SHORT_LOOP, Claim, Instances, SizeAssumptions
from loopwright.normalise.delinearise import FlatAccess, strides_of
from loopwright.normalise.induction import is_symbol, wraps
from loopwright.normalise.polynomial import Polynomial, Stride
from loopwright.poly.arithmetic import greatest, implies, simplify

_T = TypeVar("_T")

# No size is larger than this where the generated loops run.
_LARGEST = 2**56
# A larger factor is a sign of arithmetic that is meant to wrap, as in a hash.
_LARGEST_FACTOR = 2**20
# Where an expression can do without being affine, an assumption must allow loops this long.
_LONG_LOOP = 100
# Each modulus below this may get a case of its own.
_SHORT_PERIOD = 8
_RELATIONS: dict[str, Callable[[Affine], Condition]] = {
    "lt": lambda gap: gap < 0,
    "le": lambda gap: gap <= 0,
    "gt": lambda gap: gap > 0,
    "ge": lambda gap: gap >= 0,
    "eq": lambda gap: gap.equals(0),
    "ne": lambda gap: ~gap.equals(0),
}


class _NotAffine(Exception):
    pass


class NeedsValues(Exception):
    """These macros cannot stay symbolic. The analysis starts again with their values."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names


class AffineViews:
    """`lower` turns an expression into one of the program, for sizes that are computed."""

    def __init__(
        self,
        storages: Mapping[str, Storage],
        changing: Collection[str],
        taken: set[str],
        lower: Callable[[Expr, Instances], Expr],
    ) -> None:
        self.assumptions = SizeAssumptions()
        # What each loop's own name for its iterator stands for.
        self.positions: dict[str, Affine] = {}
        # The same for its value after the loop, but for wrapping.
        self.ends: dict[str, Affine] = {}
        # Symbols whose values the data decide, in terms of the names of `Let`s.
        self.from_data: dict[str, Affine] = {}
        # In order of first use; a variable has no formula.
        self.sizes: dict[str, Expr | None] = {}
        # Where the original reads each size that is a member of a struct.
        self.evaluations: list[tuple[Storage, Instances]] = []
        self._storages, self._changing, self._taken, self._lower = storages, changing, taken, lower
        self._computed: dict[Expr, tuple[tuple[Condition, str], ...]] = {}
        self._divisions: dict[Expr, list[Affine]] = {}
        self._claims: list[Claim] = []

    def polynomial(self, expr: Expr, context: Instances) -> Polynomial | None:
        return self.attempt(lambda: self._exact(expr, context), _LONG_LOOP)

    def function(self, expr: Expr, context: Instances) -> Affine | None:
        return self.attempt(lambda: self.affine(expr, context))

    def size(self, expr: Expr, context: Instances) -> Affine | None:
        """One size for all of the expression, if the region does not change it."""
        return self.attempt(lambda: self._opaque(expr, context))

    def reads_memory(self, expr: Expr) -> bool:
        return any(
            name in self._storages and self._storages[name].route for name in arrays_read(expr)
        )

    def condition(self, expr: Expr, context: Instances) -> Condition | None:
        return self.attempt(lambda: self.test(expr, context), _LONG_LOOP)

    def attempt(self, view: Callable[[], _T], room: int = SHORT_LOOP) -> _T | None:
        """What `view` gives, if it is affine and what it claims may be assumed.

        A failed attempt leaves no size and no assumption behind.
        """
        outer, self._claims = self._claims, []
        sizes, computed, parts = dict(self.sizes), dict(self._computed), self.assumptions.parts
        try:
            with suppress(_NotAffine):
                result = view()
                if self.assumptions.assume(self._claims, room):
                    return result
            self.sizes, self._computed, self.assumptions.parts = sizes, computed, parts
            return None
        finally:
            self._claims = outer

    def claim(self, condition: Condition, context: Instances) -> None:
        self._claims.append((condition, context))

    def restrict_claims(self, iterator: str, where: Condition) -> None:
        """Narrow the claims about a loop's iterations."""
        self._claims = [
            (claim, context.under(where) if iterator in context.iterators else context)
            for claim, context in self._claims
        ]

    def pin(self, names: Collection[str]) -> None:
        """Start again if some of these sizes are constants."""
        known = (self._storages[name] for name in names if name in self._storages)
        if constants := [each.name for each in known if each.variable.constant is not None]:
            raise NeedsValues(constants)

    def affine(self, expr: Expr, context: Instances) -> Affine:
        return self.flatten(self._exact(expr, context), context)

    def unwrapped(self, expr: Expr, context: Instances) -> Affine:
        """A function that equals `expr` modulo the range of its type."""
        return self.flatten(self._modular(expr, context), context)

    def flatten(self, value: Polynomial, context: Instances) -> Affine:
        """Each product of sizes becomes a size."""
        total = Affine()
        for stride, index in value.terms:
            if stride and not index.names.isdisjoint(context.iterators):
                self.pin([name for factor in stride for name in factor.names])
                raise _NotAffine
            total += self.product(stride, index)
        return total

    def product(self, stride: Stride, factor: Affine) -> Affine:
        if not stride:
            return factor
        if factor.is_constant and len(stride) == 1:
            return stride[0] * factor.constant
        scale = factor.constant if factor.is_constant else 1
        factors = sorted(stride if factor.is_constant else (*stride, factor), key=repr)
        formula: Expr = Index(factors[0])
        for each in factors[1:]:
            formula = Call("mul", (formula, Index(each)), i64)
        if formula not in self._computed:
            title = "_".join(name for each in factors for name in sorted(each.names))
            self._computed[formula] = ((TRUE, self._new_size(title, formula, i64)),)
        return var(self._computed[formula][0][1]) * scale

    def offset(self, array: str, value: Affine) -> str:
        return self._new_size(f"{array}_offset", Index(value), i64)

    def in_parts(self, uses: list[FlatAccess]) -> list[FlatAccess]:
        """A stride `part = whole / count` divides `whole` if that leaves no remainder, which is
        assumed. So `t * whole + h * part + i` has three dimensions."""
        factors = {factor for stride in strides_of(uses) for factor in stride}
        for division, (whole, count) in self._divisions.items():
            parts = (var(name) for _, name in self._computed.get(division, ()))
            part = next((each for each in parts if each in factors), None)
            if part is None or whole not in factors or whole != var(size := min(whole.names)):
                continue
            is_exact = whole.equals(self.product((part,), count))
            if self.assumptions.assume([(is_exact, use.context) for use in uses]):
                return [FlatAccess(at.factored(size, part, count), context) for at, context in uses]
        return uses

    def follows(self, claim: Condition, instances: Instances) -> bool:
        return self.assumptions.follows(claim, instances)

    def assume(self, claim: Condition, instances: Instances) -> bool:
        return self.assumptions.assume([(claim, instances)])

    def test(self, expr: Expr, context: Instances) -> Condition:
        match expr:
            case Const(value):
                return TRUE if value else FALSE
            case Call("not", (inner,)):
                return ~self.test(inner, context)
            case Select(condition, then, otherwise):
                first = self.test(condition, context)
                yes = self.test(then, context.under(first))
                no = self.test(otherwise, context.under(~first))
                return first | no if yes == TRUE else (first & yes) | (~first & no)
            case Call(op, (left, right)) if op in _RELATIONS and not left.dtype.is_inexact:
                gap = self._exact(left, context) + -self._exact(right, context)
                return _RELATIONS[op](self.flatten(gap, context))
            case Access():
                return self.affine(expr, context) >= 1
        raise _NotAffine

    def within(self, value: Affine, dtype: DType) -> Condition:
        """That the type can hold the value. Nothing comes near the end of 64 bits."""
        low, high = limits(dtype)
        if dtype.bits == 64:
            return TRUE if low else value >= 0
        return (value >= low) & (value <= high)

    def _exact(self, expr: Expr, context: Instances) -> Polynomial:
        if isinstance(expr, Const) and not expr.dtype.is_inexact:
            if abs(expr.value) > _LARGEST:
                raise _NotAffine
            return Polynomial.of(int(expr.value))
        value = self._modular(expr, context)
        is_end = isinstance(expr, Access) and expr.array in self.ends
        if _may_wrap(expr) or (is_end and wraps(expr.dtype)):
            self._claim_within(value, expr.dtype, context)
        return value

    def _claim_within(self, value: Polynomial, dtype: DType, context: Instances) -> None:
        if any(abs(w) > _LARGEST_FACTOR for _, index in value.terms for _, w in index.terms):
            raise _NotAffine
        if all(not stride or i.names.isdisjoint(context.iterators) for stride, i in value.terms):
            self.claim(self.within(self.flatten(value, context), dtype), context)
            return
        most = Affine()
        for stride, index in value.terms:
            for factor in (*stride, index) if stride else ():
                self.claim(factor >= 0, context)
            if (top := greatest(index, context.iterators, context.where)) is None:
                raise _NotAffine
            most += self.product(stride, top) if dtype.bits < 64 else 0
        # `i * m - 1` is no less than `m - 1` where `i` is positive, as it is in a stencil.
        rest = sum((index for stride, index in value.terms if not stride), Affine())
        for stride, index in value.terms:
            if len(stride) == 1 and self.assumptions.proves(index >= 1, context):
                rest += stride[0]
        self.claim((rest >= limits(dtype)[0]) & (most <= limits(dtype)[1]), context)

    def _modular(self, expr: Expr, context: Instances) -> Polynomial:
        if expr.dtype.is_inexact:
            raise _NotAffine
        claims = len(self._claims)
        try:
            return self._structure(expr, context)
        except _NotAffine:
            del self._claims[claims:]
            return Polynomial.of(self._opaque(expr, context))

    def _structure(self, expr: Expr, context: Instances) -> Polynomial:
        dtype = expr.dtype
        operand = self._modular if dtype.kind == "uint" else self._exact
        match expr:
            case Const(value):
                if abs(nearest := signed(int(value), dtype)) <= _LARGEST:
                    return Polynomial.of(nearest)
            case Index(value):
                return Polynomial.of(value)
            case Access(name) if name in self.positions:
                return Polynomial.of(self.positions[name])
            case Access(name) if name in self.ends:
                return Polynomial.of(self.ends[name])
            case Access(name, lookups=()) if name not in self._changing and not is_symbol(name):
                return Polynomial.of(self._variable(name, context))
            case Call() | Select() if dtype == bool_:
                return Polynomial.of(choose(self.test(expr, context), Affine((), 1), Affine()))
            case Cast(value) if not value.dtype.is_inexact:
                narrows = value.dtype.bits >= dtype.bits and value.dtype != bool_
                return (self._modular if narrows else self._exact)(value, context)
            case Call("add", (left, right)):
                return operand(left, context) + operand(right, context)
            case Call("sub", (left, right)):
                return operand(left, context) + -operand(right, context)
            case Call("neg", (value,)):
                return -operand(value, context)
            case Call("invert", (value,)):
                return -operand(value, context) + Polynomial.of(-1)
            case Call("mul", (left, right)):
                product = operand(left, context).times(operand(right, context), context.iterators)
                if product is not None:
                    return product
            case Call(op, args):
                values = [self.affine(each, context) for each in args]
                if op == "truncdiv":
                    self._divisions[expr] = values
                return Polynomial.of(self._apply(op, values, context))
            case Select(condition, then, otherwise):
                test = self.test(condition, context)
                first = self.affine(then, context.under(test))
                second = self.affine(otherwise, context.under(~test))
                return Polynomial.of(_chosen(test, first, second))
        raise _NotAffine

    def _apply(self, op: str, values: list[Affine], context: Instances) -> Affine:
        left, right = values[0], values[-1]
        match op:
            case "min" | "max":
                return (minimum if op == "min" else maximum)(*values)
            case "abs":
                return maximum(left, -left)
            case "bitand" if left.is_constant and not right.is_constant:
                return self._apply(op, [right, left], context)
        if not right.is_constant:
            if op == "truncmod" and (wrapped := self._periodic(left, right, context)) is not None:
                return wrapped
            if not left.names.isdisjoint(context.iterators):
                self.pin(right.names)
            raise _NotAffine
        number = right.constant
        match op:
            case "shl" | "shr" if 0 <= number < 32:
                return left * (1 << number) if op == "shl" else left // (1 << number)
            case "bitand" if number >= 0 and not number & (number + 1):
                return left % (number + 1)
            case "truncdiv" | "truncmod" if number:
                size, sign = abs(number), 1 if number > 0 else -1
                up, down = (
                    each // size * sign if op == "truncdiv" else each % size
                    for each in (left, -left)
                )
                positive = self.assumptions.proves(left >= 0, context)
                return up if positive else choose(left >= 0, up, -down)
        raise _NotAffine

    def _periodic(self, value: Affine, modulus: Affine, context: Instances) -> Affine | None:
        """The remainder, if it wraps at most twice, as `(j + 2) % m` does unless `m` is tiny."""
        proves, remainder = self.assumptions.proves, value
        for periods in (1, 2):
            remainder = choose(value >= modulus * periods, value - modulus * periods, remainder)
            near = (value > -modulus) & (value < modulus * (periods + 1))
            if proves(near, context):
                return remainder
            is_fixed = modulus.names.isdisjoint(context.iterators)
            if is_fixed and proves(near | ((modulus >= 1) & (modulus < _SHORT_PERIOD)), context):
                for size in range(1, _SHORT_PERIOD):
                    if not proves(near, tiny := context.under(modulus.equals(size))):
                        exact = self._apply("truncmod", [value, Affine((), size)], tiny)
                        remainder = choose(modulus.equals(size), exact, remainder)
                return remainder
        return None

    def _variable(self, name: str, context: Instances) -> Affine:
        storage = self._storages[name]
        if storage.route:
            self.evaluations.append((storage, context))
        if name not in self.sizes:
            self._declare(name, None, storage.ctype.dtype)
            if (constant := storage.variable.constant) is not None:
                self.assumptions.usual[name] = var(name).equals(int(constant.value))
        return var(name)

    def _opaque(self, expr: Expr, context: Instances) -> Affine:
        """A size for an expression that stays the same throughout the region."""
        names = arrays_read(expr)
        moves = isinstance(expr, Const) or any(isinstance(part, Index) for part in walk(expr))
        if moves or any(name in self._changing or is_symbol(name) for name in names):
            raise _NotAffine
        # Memory is read early only if the original is sure to read it.
        reads_memory = any(isinstance(part, Access) and part.lookups for part in walk(expr))
        when = context.reached if reads_memory else TRUE
        if reads_memory and not context.is_surely_reached:
            raise _NotAffine
        known = self._computed.get(expr, ())
        for earlier, name in known:
            if implies(when, earlier):
                return var(name)
        outside = (
            Instances(where=when) if context.is_surely_reached else Instances(where=when).maybe()
        )
        formula = cast(self._lower(expr, outside), i64)
        if when != TRUE:
            formula = Select(Holds(when), formula, Const(0, i64))
        title = "_".join([*sorted(names)[:2], "value"])
        name = self._new_size(title, formula, expr.dtype)
        self._computed[expr] = (*known, (when, name))
        return var(name)

    def _new_size(self, title: str, formula: Expr, dtype: DType) -> str:
        name = fresh(title, self._taken)
        self._taken.add(name)
        self._declare(name, formula, dtype)
        return name

    def _declare(self, name: str, formula: Expr | None, dtype: DType) -> None:
        low, high = limits(dtype)
        self.sizes[name] = formula
        above, below = var(name) >= max(low, -_LARGEST), var(name) <= min(high, _LARGEST)
        self.assumptions.ranges[name] = above & below
        if low == 0:
            self.assumptions.parts += (above,)

    def tidy(self, condition: Condition, context: Instances) -> Condition:
        """Without the cases that cannot occur, where it has any."""
        return simplify(condition, context.where) if _has_choice(condition) else condition


def _has_choice(condition: Condition) -> bool:
    if isinstance(condition, Junction):
        return any(map(_has_choice, condition.parts))
    return any(isinstance(atom, Choice) for atom, _ in condition.value.terms)


def _may_wrap(expr: Expr) -> bool:
    match expr:
        case Cast(value, dtype):
            (low, high), (least, most) = limits(dtype), limits(value.dtype)
            return not value.dtype.is_inexact and (least < low or most > high)
        case Call("add" | "sub" | "mul" | "neg" | "invert" | "shl"):
            return expr.dtype.kind == "uint"
    return False


def _chosen(test: Condition, then: Affine, otherwise: Affine) -> Affine:
    """`i > 0 ? i - 1 : 0` is a maximum, which keeps a domain convex."""
    for extremum, order in ((maximum, then - otherwise), (minimum, otherwise - then)):
        if implies(test, order >= 0) and implies(~test, order <= 0):
            return extremum(then, otherwise)
    return choose(test, then, otherwise)
