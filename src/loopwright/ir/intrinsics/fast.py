"""The operations that take the place of calls of libm under "fast"."""

from dataclasses import replace

from loopwright.ir.complex import part_of
from loopwright.ir.expr import Call, Expr
from loopwright.ir.intrinsics import real  # noqa: F401 (registers the scalar ones)
from loopwright.ir.intrinsics.moduli import by_squares
from loopwright.ir.intrinsics.powers import cheap_power
from loopwright.ir.intrinsics.registry import INTRINSICS, Intrinsic, Library, register

# What glibc's libmvec has for x86-64, within 4 ulp, by the minor version that brought it.
_IN_LIBMVEC = {
    22: "cos exp log pow sin",
    35: "acos acosh asin asinh atan atan2 atanh cbrt cosh erf erfc exp2 expm1 hypot log10 log1p"
    " log2 sinh tan tanh",
}


def fast_form(expr: Expr) -> Expr:
    """What the C computes for the outermost operation of `expr`."""
    expr = by_squares(cheap_power(expr))
    match expr:
        case Call("complex.abs", (z,), dtype):
            expr = Call("hypot", (part_of(z, "real"), part_of(z, "imag")), dtype)
        case Call("complex.arg", (z,), dtype):
            expr = Call("atan2", (part_of(z, "imag"), part_of(z, "real")), dtype)
    if isinstance(expr, Call) and expr.dtype.is_float:
        form = INTRINSICS[expr.op].c.get(expr.args[0].dtype.kind) if expr.args else None
        if isinstance(form, Library) and (op := f"vector.{form.name}") in INTRINSICS:
            return replace(expr, op=op)
    return expr


def is_vector_call(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.startswith("vector.") and expr.dtype.is_float


for _since, _names in _IN_LIBMVEC.items():
    for _name in _names.split():
        _scalar, _forms = INTRINSICS[_name], {"float": Library(_name, vectors_since=_since)}
        register(Intrinsic(f"vector.{_name}", _scalar.arity, _forms, _scalar.reference))
