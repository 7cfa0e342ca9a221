"""Expressions as C. Lowering has taken their checks out."""

from dataclasses import dataclass

from loopwright.emit.context import Context
from loopwright.emit.overflow import may_wrap
from loopwright.emit.text import Text, called, choice, converted, infix, prefix
from loopwright.ir.affine import TRUE, Affine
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
    names_in,
)
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.types import DType, bool_, f64, i64, u64

_COMPOUND = ("add", "sub", "mul", "div", "bitand", "bitor", "bitxor")


@dataclass(frozen=True)
class Expressions:
    """Signed overflow is undefined unless it `wraps`, which those that are `fitting` need not."""

    context: Context
    wraps: bool
    fitting: frozenset[Expr] = frozenset()

    def value(self, expr: Expr) -> Text:
        values = self.context.values
        match expr:
            case Const():
                return values.literal(expr)
            case Index(value):
                return self._index(value)
            case Holds(condition):
                return self.context.indices.condition(condition)
            case Access():
                return self._cell(expr)
            case Cast(Const(value, source), dtype) if _keeps_value(value, source, dtype):
                return values.literal(Const(value, dtype))
            case Cast(value, dtype):
                return values.cast(self.value(value), value.dtype, dtype)
            case Call("truncdiv" | "truncmod" as op, (left, Const(divisor) as right)) if (
                expr.dtype.is_integer and expr.dtype.bits >= 32 and divisor > 0
            ):
                return infix(self.value(left), "/" if op == "truncdiv" else "%", self.value(right))
            case Call("sub", (left, right)) if self.context.fusing.threatens(left):
                return infix(self.context.dialect.rounded(self.value(left)), "-", self.value(right))
            case Call("mul", (left, Cast(Index() as count))) if expr.dtype == f64:
                # C converts it.
                return infix(self.value(left), "*", self.value(count))
            case Call(op, args):
                operands = [self.value(each) for each in args]
                dtype = args[0].dtype if args else expr.dtype
                return values.call(op, operands, dtype, wraps=self._may_wrap(expr))
            case Select():
                return self._select(expr)

    def assignment(self, target: Access, value: Expr) -> str:
        if value == target:
            return f"(void){self.value(target)};"
        symbol, value = self.compound(target, value)
        return f"{self.value(target)} {symbol}= {self.value(value)};"

    def compound(self, target: Access, value: Expr) -> tuple[str, Expr]:
        """The operator before the `=` of an assignment, if any, and what follows the `=`."""
        if isinstance(value, Call) and value.op in _COMPOUND and value.args[0] == target:
            form = INTRINSICS[value.op].c[target.dtype.kind]
            plain = self.context.values.is_plain(
                value.op, target.dtype, wraps=self._may_wrap(value)
            )
            if isinstance(form, Operator) and plain:
                return form.symbol, value.args[1]
        return "", value

    def lanewise(self, expr: Expr, lane: str, macro: str) -> Text:
        """For a whole vector of values of `lane`. `macro` makes a cell the vector from there."""
        if lane not in names_in(expr):
            return self.value(expr)
        if not isinstance(expr, Call):
            return called(macro, self.value(expr))
        form = INTRINSICS[expr.op].c[expr.dtype.kind]
        assert isinstance(form, Operator)
        first, *rest = (self.lanewise(each, lane, macro) for each in expr.args)
        return infix(first, form.symbol, *rest) if rest else prefix(form.symbol, first)

    def _may_wrap(self, call: Call) -> bool:
        return self.wraps and call not in self.fitting

    def _cell(self, access: Access) -> Text:
        assert access.check == TRUE
        lookups = {lookup_name(n): self.value(each) for n, each in enumerate(access.lookups)}
        indices = self.context.indices.knowing(lookups)
        return self.context.cell(access.array, [indices.affine(at) for at in access.indices])

    def _index(self, value: Affine) -> Text:
        if value.is_constant:
            return self.context.values.literal(Const(value.constant, i64))
        if may_wrap(value, self.context.program):
            return self.context.indices.wrapping(value, self.context.dialect.type(u64))
        return self.context.indices.affine(value)

    def _select(self, expr: Select) -> Text:
        test = self.value(expr.condition)
        if expr.otherwise == Const(False, bool_):
            return infix(test, "&&", self.value(expr.then))
        if expr.then == Const(True, bool_):
            return infix(test, "||", self.value(expr.otherwise))
        picked = choice(test, self.value(expr.then), self.value(expr.otherwise))
        is_half = expr.dtype.bits == 16 and expr.dtype.is_float
        return converted(self.context.dialect.type(expr.dtype), picked) if is_half else picked


def _keeps_value(value: float, source: DType, target: DType) -> bool:
    """Whether a literal can be written in the type that it is cast to, as `2` can as `2.0`."""
    return source.is_integer and 0 <= value < 128 and target.bits >= 32
