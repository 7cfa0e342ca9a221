"""Under "fast", constant powers become products, and functions may be their vector versions."""

from loopwright.ir.code import Code, map_expressions
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def use_fast_functions(code: Code, job: Lowering) -> Code:
    if job.fp != "fast":
        return code
    return map_items(code, lambda item: (map_expressions(item, fast_form),))
