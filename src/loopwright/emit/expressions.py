"""The expressions of one statement as C, with the checks that have to run before them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from loopwright.emit.bounds import may_wrap
from loopwright.emit.context import Context
from loopwright.emit.text import Text, branches, choice, converted, infix, prefix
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
    walk,
)
from loopwright.ir.types import DType, bool_, i64, u64


def has_checks(*exprs: Expr | None) -> bool:
    parts = (part for expr in exprs if expr is not None for part in walk(expr))
    return any(isinstance(part, Access) and part.check != TRUE for part in parts)


@dataclass
class Evaluation:
    """Spells expressions. `lines` gathers what must run first, and `fail` leaves the statement."""

    context: Context
    fail: str
    wraps: bool
    lines: list[str] = field(default_factory=list)
    # The subscripts of accesses whose checks are already among the lines.
    _checked: dict[Access, list[Text]] = field(default_factory=dict)

    def branch(self) -> Evaluation:
        """An evaluation whose lines will run only under some condition."""
        return replace(self, lines=[], _checked=dict(self._checked))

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
                return self.context.cell(expr.array, self.subscripts(expr))
            case Cast(Const(value, source), dtype) if _keeps_value(value, source, dtype):
                return values.literal(Const(value, dtype))
            case Cast(value, dtype):
                return values.cast(self.value(value), value.dtype, dtype)
            case Call("truncdiv" | "truncmod" as op, (left, Const(divisor) as right)) if (
                expr.dtype.is_integer and expr.dtype.bits >= 32 and divisor > 0
            ):
                return infix(self.value(left), "/" if op == "truncdiv" else "%", self.value(right))
            case Call(op, args):
                operands = [self.value(each) for each in args]
                dtype = args[0].dtype if args else expr.dtype
                return values.call(op, operands, dtype, wraps=self.wraps)
            case Select():
                return self._select(expr)

    def subscripts(self, access: Access) -> list[Text]:
        """Its subscripts, which are in bounds once the lines have run."""
        if access in self._checked:
            return self._checked[access]
        lookups = {
            lookup_name(number): self._lookup(lookup, named=access.check != TRUE)
            for number, lookup in enumerate(access.lookups)
        }
        indices = self.context.indices.knowing(lookups)
        if access.check != TRUE:
            self.lines.append(f"if ({prefix('!', indices.condition(access.check))}) {self.fail}")
        self._checked[access] = [indices.affine(index) for index in access.indices]
        return self._checked[access]

    def named(self, wanted: str, dtype: DType, value: Text) -> Text:
        name = self.context.names.fresh(wanted)
        self.lines.append(f"const {self.context.dialect.type(dtype)} {name} = {value};")
        return Text(name)

    def _lookup(self, lookup: Expr, named: bool) -> Text:
        value = self.value(lookup)
        return self.named("at", i64, value) if named else value

    def _index(self, value: Affine) -> Text:
        if value.is_constant:
            return self.context.values.literal(Const(value.constant, i64))
        if may_wrap(value, self.context.program):
            return self.context.indices.wrapping(value, self.context.dialect.type(u64))
        return self.context.indices.affine(value)

    def _select(self, expr: Select) -> Text:
        test = self.value(expr.condition)
        yes, no = self.branch(), self.branch()
        then, otherwise = yes.value(expr.then), no.value(expr.otherwise)
        c_type = self.context.dialect.type(expr.dtype)
        if yes.lines or no.lines:
            name = self.context.names.fresh("picked")
            arms = [*yes.lines, f"{name} = {then};"], [*no.lines, f"{name} = {otherwise};"]
            self.lines += [f"{c_type} {name};", *branches(test, *arms)]
            return Text(name)
        if expr.otherwise == Const(False, bool_):
            return infix(test, "&&", then)
        if expr.then == Const(True, bool_):
            return infix(test, "||", otherwise)
        picked = choice(test, then, otherwise)
        return (
            converted(c_type, picked) if expr.dtype.bits == 16 and expr.dtype.is_float else picked
        )


def _keeps_value(value: float, source: DType, target: DType) -> bool:
    """Whether a literal can be written in the type that it is cast to, as `2` can as `2.0`."""
    return source.is_integer and 0 <= value < 128 and target.bits >= 32
