"""A finder as the record that finders.c runs."""

import sys
from typing import Any

from loopwright.frontend.python.finders import (
    CaptureFinder,
    FinderStep,
    Shortcut,
    Variable,
    evaluator,
)
from loopwright.runtime.bridge import (
    FinderRecord,
    KeptRecord,
    OperandRecord,
    StepRecord,
    WitnessRecord,
    table,
)


def finder_record(finder: CaptureFinder) -> FinderRecord:
    """Its steady steps come first, so the variables get new numbers."""
    given = 1 + finder.arity
    reads = [each for each in finder.steps if not each.is_test]
    order = sorted(range(len(reads)), key=lambda n: not reads[n].is_steady)
    numbers = {n: n for n in range(given)} | {given + n: given + k for k, n in enumerate(order)}

    def operand(each: object) -> OperandRecord:
        if isinstance(each, Variable):
            return OperandRecord(variable=numbers[each.number])
        # Python looks a name up much faster if it is the very object.
        return OperandRecord(sys.intern(each) if type(each) is str else each)

    def step(each: FinderStep) -> StepRecord:
        first, second, *expected = each.operands
        number: Any = second[1] if each.shortcut is Shortcut.ARRAY else second  # type: ignore[index]
        is_counted = each.shortcut in (Shortcut.ARRAY, Shortcut.CELL, Shortcut.LENGTH)
        head = each.shortcut, each.is_test, number if is_counted else 0, evaluator(each.template)
        return StepRecord(*head, *expected, first=operand(first), second=operand(second))

    steady = [each for each in finder.steps if each.is_steady]
    others = [each for each in finder.steps if not each.is_steady]
    steady_end = given + sum(each.is_steady for each in reads)
    used = (*finder.wanted, *(part for each in others for part in each.operands))
    needed = {numbers[each.number] for each in used if isinstance(each, Variable)}
    kept = sorted(needed.intersection(range(given, steady_end)))
    return FinderRecord(
        arity=finder.arity,
        step_count=len(finder.steps),
        steady_count=len(steady),
        variable_count=given + len(reads),
        steady_end=steady_end,
        wanted_count=len(finder.wanted),
        kept_count=len(kept),
        steps=table(StepRecord, map(step, steady + others)),
        wanted=table(OperandRecord, map(operand, finder.wanted)),
        kept=table(KeptRecord, map(KeptRecord, kept)),
        # One for each step, and one for the built-in names.
        witnesses=(WitnessRecord * (len(steady) + 1))(),
    )
