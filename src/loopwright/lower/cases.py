"""A `switch` on sizes leaves its innermost loop, as that of an activation function does."""

from dataclasses import replace

from loopwright.ir.affine import Condition
from loopwright.ir.code import (
    Code,
    For,
    only_if,
)
from loopwright.ir.expr import (
    Expr,
    Holds,
    Select,
    operands,
)
from loopwright.lower.bands import map_all_bands, straight_line
from loopwright.lower.job import Lowering

_MOST_CASES = 32


def unswitch_cases(code: Code, _job: Lowering) -> Code:
    """The loop gets a copy for each case. Compilers do so only for one or two."""

    def by_cases(loop: For) -> Code:
        chains = (_cases(each.value, loop) for each in straight_line(loop.body))
        tests = max(chains, key=len, default=[])
        return _unswitched(loop, tests) if 2 < len(tests) <= _MOST_CASES else (loop,)

    return map_all_bands(code, by_cases)


def _cases(value: Expr, loop: For) -> list[Condition]:
    """The tests of the longest run of alternatives that the loop does not change."""
    match value:
        case Select(Holds(test), _, otherwise) if loop.iterator not in test.names:
            return [test, *_cases(otherwise, loop)]
    return max((_cases(each, loop) for each in operands(value)), key=len, default=[])


def _unswitched(loop: For, tests: list[Condition]) -> Code:
    if not tests:
        return (loop,)

    def given(outcome: bool) -> For:
        def decided(part: Expr) -> Expr:
            if isinstance(part, Select) and part.condition == Holds(tests[0]):
                return part.then if outcome else part.otherwise
            return part

        return replace(loop, body=tuple(s.rewritten(decided) for s in straight_line(loop.body)))

    return only_if(tests[0], (given(True),), _unswitched(given(False), tests[1:]))
