"""Handing matrix products to BLAS."""

import importlib.util

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions
from loopwright.ir.expr import Const
from loopwright.ir.tree import Loop


class LibraryCalls(BuiltinRule):
    """BLAS wins by a little on a plain product, and only where it has the cores to itself: its
    threads and OpenMP's spin while they wait. So the kernel must be products and no more, and the
    nests that clear their results get no threads."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        program = nest.program
        # The output for a C file is built with nothing but OpenMP and libm.
        if nest.fp != "fast" or program.language != "python" or nest.depth:
            return False
        if len(program.statements) > MANY_STATEMENTS:
            return False
        numbers = (n for n, node in enumerate(program.body) if isinstance(node, Loop))
        nests = [nest.at((number,)) for number in numbers]
        if not all(_is_product(each) or _clears(each) for each in nests):
            return False
        if not any(map(_is_product, nests)):
            return False
        if importlib.util.find_spec("scipy_openblas32") is None:
            return False
        if _clears(nest):
            return True
        planner.schedule.as_matmul(planner.name(nest.address))
        planner.note(nest, "is a BLAS call")
        # An expanded accumulator would cost a pass over memory, and with it the gain.
        return planner.program.arrays == program.arrays


def _is_product(nest: Nest) -> bool:
    if nest.loop.blas:
        return True
    return nest.height == 3 and len(nest.works) <= 2 and len(contractions(nest)) == 1


def _clears(nest: Nest) -> bool:
    return all(isinstance(work.statement.value, Const) for work in nest.works)
