"""From a time vector for each leaf to a loop tree."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from loopwright.ir.affine import Affine, affine
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, Leaf, Loop
from loopwright.poly.search import TimedLeaf
from loopwright.schedule.draft import Draft


def tree_of(draft: Draft, program: Program, timed: Sequence[TimedLeaf], depth: int) -> Body:
    """Each leaf keeps its first `depth` positions. Leaves with equal times keep their order."""
    length = max((len(each.time) for each in timed), default=0)
    padded = [
        TimedLeaf(
            replace(each.leaf, positions=each.leaf.positions[:depth]),
            each.time + (affine(0),) * (length - len(each.time)),
        )
        for each in timed
    ]
    return _tree(draft, program, padded, 0) if padded else ()


def _tree(draft: Draft, program: Program, timed: list[TimedLeaf], level: int) -> Body:
    if level == len(timed[0].time):
        return tuple(each.leaf for each in timed)
    if all(each.time[level].is_constant for each in timed):
        ordered = sorted(timed, key=lambda each: each.time[level].constant)
        runs = groupby(ordered, key=lambda each: each.time[level].constant)
        return tuple(
            node for _, run in runs for node in _tree(draft, program, list(run), level + 1)
        )
    moving = [each for each in timed if not each.time[level].is_constant]
    main = max(moving, key=lambda each: len(program.statement[each.leaf.statement].iterators))
    statement, time = program.statement[main.leaf.statement], main.time[level]
    used = [name for name in statement.iterators if name in time.names]
    descending = all(_counts_down(program, each.leaf, each.time[level]) for each in moving)
    name = draft.fresh(f"{'_'.join(used) or 'time'}_new")
    inside = [
        TimedLeaf(replace(t.leaf, positions=(*t.leaf.positions, t.time[level])), t.time)
        for t in timed
    ]
    return (Loop(name, _tree(draft, program, inside, level + 1), statement.place, descending),)


def _counts_down(program: Program, leaf: Leaf, time: Affine) -> bool:
    used = time.names.intersection(program.statement[leaf.statement].iterators)
    return bool(used) and all(time.coefficient(name) < 0 for name in used)
