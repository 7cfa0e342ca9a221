"""Handing matrix products to BLAS."""

import importlib.util

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions
from loopwright.ir.tree import Loop


class LibraryCalls(BuiltinRule):
    """BLAS wins by a little on a plain product, and only where it has the cores to itself: its
    threads and OpenMP's spin while they wait. So the kernel must be one product and no more."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        program = nest.program
        # The output for a C file is built with nothing but OpenMP and libm.
        if nest.fp != "fast" or program.language != "python" or nest.depth or nest.height != 3:
            return False
        alone = sum(isinstance(node, Loop) for node in program.body) == 1
        if not alone or len(nest.works) > 2 or len(contractions(nest)) != 1:
            return False
        if importlib.util.find_spec("scipy_openblas32") is None:
            return False
        planner.schedule.as_matmul(planner.name(nest.address))
        planner.note(nest, "is a BLAS call")
        # An expanded accumulator would cost a pass over memory, and with it the gain.
        return planner.program.arrays == program.arrays
