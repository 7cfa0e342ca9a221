"""Under "fast", powers with constant exponents become products and square roots."""

from loopwright.ir.code import Code, map_expressions
from loopwright.ir.intrinsics.powers import cheap_power
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def expand_powers(code: Code, job: Lowering) -> Code:
    if job.fp != "fast":
        return code
    return map_items(code, lambda item: (map_expressions(item, cheap_power),))
