"""Which affine tests are not worth analysing, and are evaluated like tests of data.

That is always right, and costs only precision. In a chain of `elif`s, each arm's domain holds the
opposite of every test before it, and isl's time grows exponentially with those.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import TypeVar

from loopwright.ir.affine import Condition, Constraint, divisions_in
from loopwright.ir.errors import SourceError
from loopwright.poly.arithmetic import pieces
from loopwright.poly.budget import OutOfBudget, per_question

_MOST_PIECES = 16
_MOST_DIVISORS = 3
_MOST_DIVISIONS = 8
# In operations of isl.
_LIGHT_WORK = 50_000
FAIR_WORK = 600_000

_T = TypeVar("_T")
_COARSE = ContextVar("coarse", default=False)


def within_budget(read: Callable[[], _T]) -> _T:
    """What `read` makes of a kernel; if that is hard for isl, with only convex tests as affine."""
    with suppress(OutOfBudget), per_question(FAIR_WORK):
        return read()
    before = _COARSE.set(True)
    try:
        with suppress(SourceError):
            return read()
    finally:
        _COARSE.reset(before)
    # It needs one of those tests, as for a bound.
    return read()


def is_too_fine(test: Condition, domain: Condition) -> bool:
    """Whether `test` would cut `domain` into too many pieces, or add to too many divisions."""
    if _COARSE.get():
        return _cases(test) > 1 or any(divisions_in(test))
    divisions = set(divisions_in(domain, test))
    divisors = {division.divisor for division in divisions}
    many = len(divisors) > _MOST_DIVISORS or len(divisions) > _MOST_DIVISIONS
    if many and divisions != set(divisions_in(domain)):
        return True
    if _cases(where := domain & test) <= _MOST_PIECES:
        return False
    try:
        with per_question(_LIGHT_WORK):
            return pieces(where) > _MOST_PIECES
    except OutOfBudget:
        return True


def _cases(condition: Condition) -> int:
    """How many conjunctions it makes when multiplied out."""
    if isinstance(condition, Constraint):
        return 1
    counts = map(_cases, condition.parts)
    return math.prod(counts) if condition.op == "and" else sum(counts)
