"""Where a long kernel is cut into windows, each of which is planned as a short kernel would be.

A step looks through the whole program, so without them the time would grow with the square.
"""

from collections.abc import Iterator
from itertools import accumulate

from loopwright.auto.nest import MANY_STATEMENTS
from loopwright.ir.control import entry_tests
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Loop, body_at, leaves_of
from loopwright.verify.scops import Scop, scop_at, scop_of

# The statements of a window.
_SHORTEST, _LONGEST = 24, 40
# Putting one back looks through all round it, so from this length on there are windows in windows.
_VERY_LONG, _STRETCH = 1500, 10


def parts(program: Program, above: Address, numbers: range) -> Iterator[tuple[int, Scop | None]]:
    """Some children of a loop, last first. A scop among them is one part."""
    number = numbers.stop
    while (number := number - 1) >= numbers.start:
        scop = scop_at(program, (*above, number))
        if scop is not None and scop.depth == len(above):
            yield (number := scop.address[-1]), scop
        else:
            yield number, None


def is_long(program: Program, body: Body) -> bool:
    return len(program.statements) > MANY_STATEMENTS and len(leaves_of(body)) > _LONGEST


def windows(program: Program, above: Address) -> list[range]:
    """The runs of a loop's children that make its windows, last first. A short loop has none."""
    body = body_at(program.body, above)
    if not (is_long(program, body) and any(isinstance(node, Loop) for node in body)):
        return []
    found = list(parts(program, above, range(len(body))))
    is_lone = len(found) == 1 and found[0][1] is None
    if is_lone or scop_of(program, (*above, 0), len(body)) is None:
        return []
    before = list(accumulate((len(node.leaves) for node in body), initial=0))
    parted, starts = _locals_parted(program, body), [number for number, _ in found]
    stretch = _STRETCH if before[-1] > _VERY_LONG else 1
    shortest, longest = _SHORTEST * stretch, _LONGEST * stretch
    runs, stop, at = [], len(body), 0
    while stop:
        end = at + 1
        while end < len(starts) and before[stop] - before[starts[end]] <= longest:
            end += 1
        long_enough = (n for n in range(at, end) if before[stop] - before[starts[n]] >= shortest)
        best = min([end - 1, *long_enough], key=lambda n: (parted[starts[n]], -n))
        runs.append(range(starts[best], stop))
        stop, at = starts[best], best + 1
    return runs


def is_scop(program: Program, above: Address, run: range) -> bool:
    return bool(
        entry_tests(program, body_at(program.body, above)[run.start : run.stop], len(above))
    )


def overlapping(body: Body, run: range) -> range:
    """With the node after it, unless that makes it too long, so that the two may be fused."""
    wider = body[run.start : run.stop + 1]
    is_short = len(leaves_of(wider)) <= MANY_STATEMENTS
    return range(run.start, run.start + len(wider)) if is_short else run


def _locals_parted(program: Program, body: Body) -> list[int]:
    """For a cut before each node, how many locals have uses on both sides, and so must stay."""
    uses: dict[str, list[int]] = {}
    for number, node in enumerate(body):
        for name in {name for e in node.leaves for name in program.statement[e.statement].arrays}:
            if program.array[name].role == "local":
                uses.setdefault(name, []).append(number)
    changes = [0] * (len(body) + 1)
    for numbers in uses.values():
        changes[numbers[0] + 1] += 1
        changes[numbers[-1] + 1] -= 1
    return list(accumulate(changes))
