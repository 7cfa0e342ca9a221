"""Products that gcc must not fuse with the subtraction that follows.

Where one lane of a vector has `a * b - c` and the next has `d * e + f`, gcc 12.1 and 12.2 make a
fused multiply-add of both, in spite of `-ffp-contract=off` (its bug 107647).
"""

from loopwright.ir.expr import Access, Call, Expr, walk
from loopwright.ir.program import Program


class Fusing:
    def __init__(self, program: Program) -> None:
        statements = program.statements
        self._scalars = {
            each.target.array
            for each in statements
            if not each.target.indices and _is_product(each.value)
        }
        parts = (part for each in statements for part in walk(each.value))
        sums = (part for part in parts if isinstance(part, Call) and part.op == "add")
        self._adds_products = any(self._holds_product(term) for s in sums for term in s.args)

    def threatens(self, minuend: Expr) -> bool:
        return self._adds_products and self._holds_product(minuend)

    def _holds_product(self, expr: Expr) -> bool:
        return _is_product(expr) or (isinstance(expr, Access) and expr.array in self._scalars)


def _is_product(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op in ("mul", "square") and expr.dtype.is_float
