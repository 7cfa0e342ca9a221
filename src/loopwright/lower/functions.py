"""Under "fast", constant powers become products, and functions may be their vector versions.

In every mode, a modulus that is only compared is seldom computed.
"""

from collections.abc import Callable
from dataclasses import replace

from loopwright.ir.code import Code, For, Item, map_expressions
from loopwright.ir.expr import Expr
from loopwright.ir.intrinsics.exponential import by_real_functions_if_quicker
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.ir.intrinsics.moduli import mostly_by_squares
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def use_fast_functions(code: Code, job: Lowering) -> Code:
    def in_lanes(loop: Item) -> Code:
        if not (isinstance(loop, For) and loop.marks.vector):
            return (loop,)
        return (replace(loop, body=_rewritten(loop.body, by_real_functions_if_quicker)),)

    if job.fp != "fast":
        return _rewritten(code, mostly_by_squares)
    code = _rewritten(code, fast_form)
    return map_items(code, in_lanes) if job.runs_for_python else code


def _rewritten(code: Code, form: Callable[[Expr], Expr]) -> Code:
    return map_items(code, lambda item: (map_expressions(item, form),))
