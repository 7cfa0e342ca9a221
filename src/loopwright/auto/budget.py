"""How much work the optimiser may spend on a kernel, and on each of its nests.

The unit is an operation of isl on ordinary sets, of which a second holds one or two million.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from loopwright.auto.config import crowding
from loopwright.ir.affine import Floor, Mod, divisions_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.target import Target
from loopwright.ir.tree import Body, leaves_of
from loopwright.poly.budget import allowance, per_question, spent

# For a kernel of up to this many statements. A larger one gets this share more for each further so
# many, since there an operation has more of Python's work round it.
_STATEMENTS, _FURTHER_SHARE = 100, 0.7
_FULL, _SIMPLE = 9_000_000, 1_500_000
# Finer waves take up to twice the work to plan.
_FULL_FOR_MANY_CORES = 2 * _FULL
# The hardest question that is worth asking under the full rules, and under the simple ones.
_FULL_QUESTION, _SIMPLE_QUESTION = 600_000, 150_000
_LOOPS_OF_A_NEST = 3_500_000
_WIDEST = 6


class Budget:
    """Work for the full rules, and some that is kept for the simple ones.

    A nest may take all but half of what those that are still to come would get in even shares.
    """

    def __init__(self, program: Program, target: Target) -> None:
        self._statements = max(len(program.statements), 1)
        scale = 1 + _FURTHER_SHARE * max(self._statements / _STATEMENTS - 1, 0)
        full = _FULL_FOR_MANY_CORES if crowding(target) > 1 else _FULL
        self._whole = {True: full * scale, False: _SIMPLE * scale}
        self._left = dict(self._whole)

    @contextmanager
    def spend(self, program: Program, nests: Body, waiting: int, *, full: bool) -> Iterator[None]:
        """An `allowance` for work on `nests`, while so many other statements are `waiting`."""
        kept = self._whole[full] * min(waiting / self._statements, 1) / 2
        offered = max(self._left[full] - kept, 0)
        price, start = _price(program, nests), spent()
        hardest = _FULL_QUESTION if full else _SIMPLE_QUESTION
        try:
            with allowance(offered / price), per_question(int(hardest / price)):
                yield
        finally:
            self._left[full] -= min((spent() - start) * price, offered)


@contextmanager
def for_loops() -> Iterator[None]:
    """An allowance for generating a nest's loops, under the limits that emitting them will have."""
    with allowance(_LOOPS_OF_A_NEST), per_question():
        yield


def _price(program: Program, nests: Body) -> float:
    """What an operation costs here.

    Each division and each loop widens isl's tableaux, and each divisor lengthens their numbers.
    """
    statements = [program.statement[leaf.statement] for leaf in leaves_of(nests)]
    divisions = [_divisions(statement) for statement in statements]
    depth = max((len(statement.iterators) for statement in statements), default=0)
    width = max(len(set().union(*divisions)) - 2, 0) / 3 + max(depth - 8, 0) / 8
    divisors = max((len({each.divisor for each in own}) for own in divisions), default=0)
    return max(min(1 + width, _WIDEST), 3.0 ** (min(divisors, 20) - 3))


def _divisions(statement: Statement) -> set[Floor | Mod]:
    parts = [part for each in statement.references for part in (each.when, *each.access.indices)]
    return set(divisions_in(statement.domain, *parts))
