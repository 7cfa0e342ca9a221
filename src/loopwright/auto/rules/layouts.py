"""Array code such as `t[:, j] = f(t[:, j - 1])` sweeps its scratch arrays down their columns."""

from collections.abc import Sequence
from functools import partial

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.nest import MANY_STATEMENTS, Nest, stride
from loopwright.auto.planner import Planner
from loopwright.auto.rules.accumulations import contractions
from loopwright.poly.flow import outer_name


class Layouts(BuiltinRule):
    """Transposes such a local, unless the arguments that go with it are swept by columns too."""

    def prepare(self, planner: Planner) -> bool:
        program = planner.program
        local = [a.name for a in program.arrays if a.role == "local" and len(a.shape) == 2]
        if not local or len(program.statements) > MANY_STATEMENTS:
            return False
        nests = planner.outermost()
        for name in [each for each in local if _is_better_transposed(each, nests)]:
            planner.attempt(self, None, partial(_transposed, planner, name))
        return True


def _transposed(planner: Planner, array: str) -> bool:
    planner.schedule.var_reorder(array, [1, 0])
    return True


def _is_better_transposed(array: str, nests: Sequence[Nest]) -> bool:
    users = [e for e in nests if any(array in work.statement.arrays for work in e.works)]
    sweeps = [row for each in users for row in each.innermost() if _sweeps(row, array)]
    if not sweeps or not all(_goes_down(row, array) for row in sweeps):
        return False
    strides = [
        way
        for row in sweeps
        for name, way in {(each.array, stride(each, row)) for each in row.accesses}
        if row.program.array[name].role != "local" and len(row.program.array[name].shape) > 1
    ]
    if strides.count("far") > strides.count("unit") or any(e.has_control for e in users):
        return False
    return all(row.is_independent for row in sweeps) and not any(map(contractions, users))


def _sweeps(row: Nest, array: str) -> bool:
    """Whether it is part of a pass over the array, and not just along one of its borders."""
    cells = (each.indices for each in row.accesses if each.array == array)
    return any(not any(at.is_constant for at in cell) for cell in cells)


def _goes_down(row: Nest, array: str) -> bool:
    own = outer_name(row.depth)
    cells = (each.indices for each in row.accesses if each.array == array)
    return all(abs(first.coefficient(own)) == 1 and own not in last.names for first, last in cells)
