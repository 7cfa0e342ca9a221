"""Under "fast", constant powers become products, and functions may be their vector versions."""

from functools import partial

from loopwright.ir.code import Code, map_expressions
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def use_fast_functions(code: Code, job: Lowering) -> Code:
    if job.fp != "fast":
        return code
    change = partial(fast_form, language=job.program.language)
    return map_items(code, lambda item: (map_expressions(item, change),))
