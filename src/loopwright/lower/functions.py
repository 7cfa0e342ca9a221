"""Under "fast", constant powers become products, and functions may be their vector versions.

In every mode, a modulus that is only compared is seldom computed.
"""

from loopwright.ir.code import Code, map_expressions
from loopwright.ir.intrinsics.fast import fast_form
from loopwright.ir.intrinsics.moduli import mostly_by_squares
from loopwright.lower.bands import map_items
from loopwright.lower.job import Lowering


def use_fast_functions(code: Code, job: Lowering) -> Code:
    form = fast_form if job.fp == "fast" else mostly_by_squares
    return map_items(code, lambda item: (map_expressions(item, form),))
