"""Handing matrix products to BLAS."""

import importlib.util
from dataclasses import replace

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.config import crowding
from loopwright.auto.nest import MANY_STATEMENTS, Nest
from loopwright.auto.planner import Planner, Setting
from loopwright.auto.rules.accumulations import contractions
from loopwright.ir.errors import ScheduleError
from loopwright.ir.expr import Const


class LibraryCalls(BuiltinRule):
    """BLAS wins by a little on a plain product, and by much if that has few rows. But it must have
    the cores to itself, since its threads and OpenMP's spin while they wait. So the rest of the
    kernel gets no threads, and must be small enough not to miss them."""

    def rewrite(self, planner: Planner, nest: Nest, setting: Setting) -> bool:
        program = nest.program
        # The output for a C file is built with nothing but OpenMP and libm.
        if nest.fp != "fast" or program.language != "python" or nest.depth or setting.threaded:
            return False
        if len(program.statements) > MANY_STATEMENTS:
            return False
        parts = [part for each in planner.outermost() for part in _parts(each)]
        others = [each for each in parts if not _is_product(each)]
        is_minor = _clears if crowding(planner.target) > 1 else _is_shallow
        if len(others) == len(parts) or not all(map(is_minor, others)):
            return False
        if importlib.util.find_spec("scipy_openblas32") is None:
            return False
        products = (each for each in parts if _is_product(each) and not each.loop.blas)
        if not all(_is_taken(planner, each) for each in products):
            return False
        for part in reversed(_parts(nest)):
            if _is_product(part):
                planner.schedule.as_matmul(planner.name(part.address))
                planner.note(part, "is a BLAS call")
            else:
                planner.visit(part.address, replace(setting, threaded=True))
        return True


def _parts(nest: Nest) -> list[Nest]:
    """The nest, or the nests in it if it repeats products, in steps or for blocks of their sums."""
    if nest.height <= 3 or nest.has_control or nest.is_independent:
        return [nest]
    return [part for child in nest.children for part in _parts(child)]


def _is_taken(planner: Planner, product: Nest) -> bool:
    """An expanded accumulator would cost a pass over memory, and with it the gain."""
    trial = planner.schedule.fork()
    try:
        trial.as_matmul(planner.name(product.address))
    except ScheduleError:
        return False
    return trial._program.arrays == planner.schedule._program.arrays


def _is_shallow(nest: Nest) -> bool:
    return nest.height <= 2 and not nest.has_control


def _is_product(nest: Nest) -> bool:
    if nest.loop.blas:
        return True
    return nest.height == 3 and len(nest.works) <= 2 and len(contractions(nest)) == 1


def _clears(nest: Nest) -> bool:
    return all(isinstance(work.statement.value, Const) for work in nest.works)
