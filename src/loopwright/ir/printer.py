"""Expressions and statements as Python-like text, for messages and listings."""

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    var,
)
from loopwright.ir.expr import Access, Call, Cast, Const, Expr, Holds, Index, Select, lookup_name
from loopwright.ir.statement import Statement

# Symbols and binding strengths, as in Python.
_INFIX = {
    **{op: (s, 3) for op, s in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items()},
    "eq": ("==", 3),
    "ne": ("!=", 3),
    "bitor": ("|", 4),
    "bitxor": ("^", 5),
    "bitand": ("&", 6),
    "shl": ("<<", 7),
    "shr": (">>", 7),
    "add": ("+", 8),
    "sub": ("-", 8),
    "mul": ("*", 9),
    "div": ("/", 9),
    "floordiv": ("//", 9),
    "floormod": ("%", 9),
    **dict.fromkeys(("c.mul", "numpy.fused_mul", "complex.mul_by_real"), ("*", 9)),
    **dict.fromkeys(
        ("c.div", "numpy.div", "python.div", "python.recovering_div", "complex.div_by_real"),
        ("/", 9),
    ),
}
_TIGHTEST = 11


def signed_sum(terms: list[tuple[str, int]], constant: int) -> str:
    """`2 * i - j + 1` from atoms that are already text. Python and C agree on this."""
    parts = [(text if abs(w) == 1 else f"{abs(w)} * {text}", w) for text, w in terms]
    if constant or not parts:
        parts.append((str(abs(constant)), constant))
    parts.sort(key=lambda part: part[1] < 0)
    text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for part, weight in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def sides(constraint: Constraint) -> tuple[Affine, str, Affine]:
    """A constraint as people write it: `i < n` for `n - i - 1 >= 0`."""
    value = constraint.value
    low = Affine(tuple((atom, -weight) for atom, weight in value.terms if weight < 0))
    high = value + low
    if low.is_constant:
        return high - high.constant, constraint.op, low - high.constant
    if constraint.op == "==":
        return low, "==", high
    return (low, "<", high + 1) if high.constant < 0 and high.terms else (low, "<=", high)


def format_affine(value: Affine) -> str:
    if len(value.terms) == 1 and value.terms[0][1] == 1 and not value.constant:
        text = _format_atom(atom := value.terms[0][0])
        return text[1:-1] if isinstance(atom, Floor | Mod) else text
    return signed_sum([(_format_atom(atom), w) for atom, w in value.terms], value.constant)


def _format_atom(atom: Atom) -> str:
    match atom:
        case str():
            return atom
        case Floor(value, divisor) | Mod(value, divisor):
            symbol = "//" if isinstance(atom, Floor) else "%"
            return f"({_format(Index(value), _TIGHTEST)} {symbol} {divisor})"
        case Extremum(op, values):
            return f"{op}({', '.join(map(format_affine, values))})"
        case Choice(condition, then, otherwise):
            return _format(Select(Holds(condition), Index(then), Index(otherwise)), _TIGHTEST)


def format_condition(condition: Condition) -> str:
    if isinstance(condition, Constraint):
        left, op, right = sides(condition)
        return f"{format_affine(left)} {op} {format_affine(right)}"
    if condition in (TRUE, FALSE):
        return str(condition == TRUE)
    return f" {condition.op} ".join(
        format_condition(part) if isinstance(part, Constraint) else f"({format_condition(part)})"
        for part in condition.parts
    )


def format_expr(expr: Expr) -> str:
    return _format(expr, 0)


def format_operand(expr: Expr, sign: int) -> str:
    """To stand first in a sum, with that sign."""
    return _format(expr, 8 if sign > 0 else 10)


def format_statement(statement: Statement, jump: str | None = None) -> str:
    """A statement that clears the flag of an exit can be shown as that `jump`."""
    target = format_expr(statement.target)
    match statement.value:
        case Call("add" | "sub" | "mul" | "div" as op, (old, term)) if old == statement.target:
            text = f"{target} {_INFIX[op][0]}= {format_expr(term)}"
        case value:
            text = f"{target} = {format_expr(value)}"
    text = jump or text
    return text if statement.guard is None else f"if {format_expr(statement.guard)}: {text}"


def _format(expr: Expr, outside: int) -> str:
    text, strength = _text_and_strength(expr)
    return f"({text})" if strength < outside else text


def _text_and_strength(expr: Expr) -> tuple[str, int]:
    match expr:
        case Const():
            return expr.text, _TIGHTEST
        case Index(value):
            text = format_affine(value)
            return text, 8 if " " in text else _TIGHTEST
        case Holds(condition):
            return format_condition(condition), 3 if isinstance(condition, Constraint) else 1
        case Access(array, _, indices, lookups):
            shown = {
                lookup_name(number): var(_format(lookup, 9))
                for number, lookup in enumerate(lookups)
            }
            listed = ", ".join(format_affine(index.substitute(shown)) for index in indices)
            return f"{array}[{listed}]" if indices else array, _TIGHTEST
        case Cast(value, dtype):
            return f"{dtype}({format_expr(value)})", _TIGHTEST
        case Call("lw.from_end", (subscript, _)):
            return _text_and_strength(subscript)  # as Python reads it anyway
        case Call("complex.real" | "complex.imag" as op, (value,)):
            return f"{_format(value, _TIGHTEST)}.{op.removeprefix('complex.')}", _TIGHTEST
        case Call("complex.of", (real, imag)):
            return f"complex({format_expr(real)}, {format_expr(imag)})", _TIGHTEST
        case Call("neg", (value,)):
            return f"-{_format(value, 10)}", 10
        case Call("not", (value,)):
            return f"not {_format(value, 3)}", 2
        case Call(op, (left, right)) if op in _INFIX:
            symbol, strength = _INFIX[op]
            first = _format(left, strength + (strength == 3))
            return f"{first} {symbol} {_format(right, strength + 1)}", strength
        case Call(op, args):
            return f"{op}({', '.join(map(format_expr, args))})", _TIGHTEST
        case Select(condition, then, Const(False)):
            return f"{_format(condition, 2)} and {_format(then, 2)}", 1
        case Select(condition, Const(True), otherwise):
            return f"{_format(condition, 2)} or {_format(otherwise, 2)}", 1
        case Select(condition, then, otherwise):
            return f"{_format(then, 1)} if {_format(condition, 1)} else {_format(otherwise, 0)}", 0
