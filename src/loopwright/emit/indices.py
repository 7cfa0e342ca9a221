"""Affine functions and conditions as signed 64-bit C."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import reduce

from loopwright.emit.text import (
    PRODUCT,
    SUM,
    UNARY,
    Text,
    called,
    choice,
    converted,
    infix,
)
from loopwright.ir.affine import (
    TRUE,
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    maximum,
    minimum,
)
from loopwright.ir.printer import sides, signed_sum


def shifted(value: Affine, amount: int) -> Affine:
    """`value + amount`, as `min(n, m)` where that is `min(n - 1, m - 1) + 1`."""
    match value.terms:
        case ((Extremum(op, parts), 1),):
            pick = minimum if op == "min" else maximum
            return pick(*(shifted(part, value.constant + amount) for part in parts))
    return value + amount


def compared(constraint: Constraint, named: Set[str] = frozenset()) -> tuple[Affine, str, Affine]:
    """The sides of a constraint. A lookup, or one that is `named`, may hold anything, so nothing
    is added to it."""
    value = constraint.value
    data = Affine(tuple(term for term in value.terms if _has_lookup(Affine((term,)), named)))
    if not data.terms:
        return sides(constraint)
    if data.terms[0][1] > 0:
        return data, constraint.op, data - value
    return (-data, "==", value - data) if constraint.op == "==" else (-data, "<", value - data + 1)


def _has_lookup(value: Affine, named: Set[str]) -> bool:
    return any(name.startswith("?") or name in named for name in value.names)


def _as_int64(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


class Indices:
    """Spells affine functions. `helper` gives the name of one of helpers.c."""

    def __init__(
        self,
        name: Callable[[str], Text],
        helper: Callable[[str], str],
        c_type: str = "long long",
    ) -> None:
        self._name = name
        self._helper = helper
        self.c_type = c_type
        # The names of integers that come from data.
        self.data: set[str] = set()

    def knowing(self, names: Mapping[str, Text]) -> "Indices":
        return Indices(lambda name: names.get(name) or self._name(name), self._helper, self.c_type)

    def affine(self, value: Affine) -> Text:
        match value:
            case Affine(((atom, 1),), 0):
                return self._atom(atom)
        # The tile comes before the point in it.
        ordered = sorted(value.terms, key=lambda term: -abs(term[1]))
        terms = [(self._atom(atom).within(UNARY), _as_int64(w)) for atom, w in ordered]
        code = signed_sum(terms, _as_int64(value.constant))
        # C has no literal for the least integer.
        code = code.replace(str(2**63), f"({2**63 - 1} + 1ULL)")
        if "ULL" in code:
            return converted(self.c_type, Text(code, SUM))
        if len(terms) + bool(value.constant) > 1:
            return Text(code, SUM)
        return Text(code, PRODUCT if terms else UNARY)

    def wrapping(self, value: Affine, unsigned: str) -> Text:
        """`value` modulo 2**64, however large its terms get."""
        terms = [
            (converted(unsigned, self._atom(atom)).code, _as_int64(w)) for atom, w in value.terms
        ]
        code = signed_sum(terms, _as_int64(value.constant)).replace(str(2**63), f"{2**63}u")
        return converted(self.c_type, Text(code, SUM))

    def condition(self, condition: Condition) -> Text:
        if isinstance(condition, Constraint):
            left, symbol, right = compared(condition, self.data)
            return infix(self.affine(left), symbol, self.affine(right))
        if not condition.parts:
            return Text("1" if condition == TRUE else "0")
        symbol = "&&" if condition.op == "and" else "||"
        return reduce(lambda a, b: infix(a, symbol, b), map(self.condition, condition.parts))

    def _atom(self, atom: Atom) -> Text:
        match atom:
            case str():
                return self._name(atom)
            case Floor(value, divisor) if divisor.bit_count() == 1 and divisor < 2**63:
                return infix(self.affine(value), ">>", Text(str(divisor.bit_length() - 1)))
            case Mod(value, divisor) if divisor.bit_count() == 1 and divisor < 2**63:
                return infix(self.affine(value), "&", Text(str(divisor - 1)))
            case Floor(value, divisor) | Mod(value, divisor):
                title = "floordiv" if isinstance(atom, Floor) else "floormod"
                return self._apply(title, self.affine(value), self.affine(Affine((), divisor)))
            case Extremum(op, values):
                return self._extremum(op, [self.affine(value) for value in values])
            case Choice(condition, then, otherwise):
                first = self.affine(then)
                if then.is_constant and otherwise.is_constant:
                    first = converted(self.c_type, first)
                return choice(self.condition(condition), first, self.affine(otherwise))

    def _extremum(self, op: str, values: Sequence[Text]) -> Text:
        half = len(values) // 2
        if not half:
            return values[0]
        return self._apply(op, self._extremum(op, values[:half]), self._extremum(op, values[half:]))

    def _apply(self, title: str, x: Text, y: Text) -> Text:
        return called(self._helper(title), x, y)
