"""Where a kernel that Python calls looks for Ctrl-C.

A *brief* nest does little work, or little for each cell of one array, and never looks. Any other
loop looks in each iteration, or between strips of them if one iteration is too short to pay for it.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources

from loopwright.emit.context import Context
from loopwright.emit.work import most_trips
from loopwright.ir.affine import Affine, maximum, minimum, var
from loopwright.ir.expr import Access
from loopwright.ir.nest import Block, For, Gemm, If
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Loop

# Work is counted in instances of a statement.
_BRIEF = 2**22
_BRIEF_FOR_A_TEAM = 2**27
_BRIEF_FOR_A_CELL = 64
_PAYS_FOR_A_POLL = 1024
_LARGEST_TILE = 4096
_UNKNOWN_TRIPS = 1000
_SHORTEST_STRIP = 64
# A strip that is no wider cannot make its loop's counter overflow.
_WIDEST_STRIP = 2**40

_MUST_STOP = [
    "static const volatile int *loopwright_flag(void);",
    "static int loopwright_attend(void) __attribute__((cold, noinline));",
    "#define $must_stop(flag) (__builtin_expect(*flag, 0) && loopwright_attend())",
]


@functools.cache
def support() -> list[str]:
    """The C that a file with polls ends in. Its headers' macros must not reach the kernels."""
    return resources.files(__package__).joinpath("signals.c").read_text("utf-8").splitlines()


class Polls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._flag: str | None = None

    def poll(self, label: str) -> str:
        """The line that goes to `label` if the call is to end."""
        context = self._context
        if self._flag is None:
            self._flag = context.names.fresh("signalled")
            context.as_parameter[self._flag] = f"const volatile int *{self._flag}"
        name = context.dialect.macro("must_stop", _MUST_STOP)
        context.dialect.has_polls = True
        return f"if ({name}({self._flag})) goto {label};"

    def around(self, lines: list[str], label: str) -> list[str]:
        """All the loops of a kernel, with what their polls need."""
        if self._flag is None:
            return lines
        return [
            f"const volatile int *const {self._flag} = loopwright_flag();",
            *lines,
            f"{label}:;",
        ]


def is_brief(loop: For) -> bool:
    """One statement vouches for all the loops around it, and so for the others in those."""
    found, brief = list(_instances((loop,), ())), set[int]()
    for statement, loops in found:
        if id(loops[-1]) not in brief and (
            math.prod(map(_trips, loops)) <= _BRIEF
            or any(_visits(r.access, loops) <= _BRIEF_FOR_A_CELL for r in statement.references)
        ):
            brief.update(map(id, loops))
    return all(id(loops[-1]) in brief for _, loops in found)


def has_short_iterations(loop: For) -> bool:
    return _work(loop.body, math.inf) < _PAYS_FOR_A_POLL


def strip_length(loop: For, *, threads: bool, polled: bool) -> int:
    """How many iterations make a strip. If they are `polled`, a stopped call only skips them."""
    each = 1 if polled and not loop.loop.merged else _work(loop.body, _UNKNOWN_TRIPS)
    length = int((_BRIEF_FOR_A_TEAM if threads else _BRIEF) // max(each, 1))
    least = _SHORTEST_STRIP ** (1 + threads)
    return max(min(max(length, least), _WIDEST_STRIP // abs(loop.step)), 1)


def in_strips(loop: For, start: str, length: int) -> tuple[For, For]:
    """The head of a loop over the strips, whose variable is `start`, and the loop over one."""
    last = (minimum if loop.step > 0 else maximum)(loop.last, var(start) + (length - 1) * loop.step)
    strips = For(start, loop.first, loop.last, length * loop.step, (), Loop(start, ()))
    return strips, replace(loop, first=var(start), last=last)


def _instances(block: Block, around: tuple[For, ...]) -> Iterator[tuple[Statement, Sequence[For]]]:
    for item in block:
        match item:
            case Statement():
                yield item, around
            case If(_, then, otherwise):
                yield from _instances(then + otherwise, around)
            case For():
                yield from _instances(item.body, (*around, item))
            case Gemm(loops):
                yield from _instances((loops,), around)


def _trips(loop: For) -> float:
    """Infinite unless a constant bounds them."""
    span = most_trips(loop if loop.step > 0 else replace(loop, first=loop.last, last=loop.first))
    return math.inf if span is None else max(-(-span // abs(loop.step)), 1)


def _work(block: Block, unknown: float) -> float:
    counts = ([_trips(loop) for loop in loops] for _, loops in _instances(block, ()))
    return sum(math.prod(unknown if n == math.inf else n for n in each) for each in counts)


def _visits(access: Access, loops: Sequence[For]) -> float:
    """Roughly how often the loops come to one cell. A subscript accounts for the longest loop that
    moves it, and for the loops inside that one's tiles."""
    left = {loop.variable: _trips(loop) for loop in loops}
    for index in access.indices:
        moving = _linear_in(index)
        for loop in reversed(loops):
            if loop.variable in moving and _trips(loop) <= _LARGEST_TILE:
                moving |= loop.first.names
        names = sorted(moving & left.keys(), key=lambda name: (left[name], name))
        for name in names:
            if name == names[-1] or left[name] <= _LARGEST_TILE:
                del left[name]
    return math.prod(left.values())


def _linear_in(index: Affine) -> set[str]:
    return {atom for atom, _ in index.terms if isinstance(atom, str)}
