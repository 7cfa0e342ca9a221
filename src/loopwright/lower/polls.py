"""Where a kernel that Python calls looks for Ctrl-C.

A *brief* nest does little work, or little for each cell of one array, and never looks. Any other
loop looks in each iteration, or between strips of them if one iteration is too short to pay for it.

Listening costs some microseconds. So a call that is short, unless the data make it long, begins to
listen only once a loop that they end has polled.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from loopwright.ir.affine import TRUE, Affine, maximum, minimum, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Item,
    Let,
    Poll,
    While,
    bodies,
    items,
    map_bodies,
    statements_in,
)
from loopwright.ir.expr import Access
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.lower.bands import band, has_loops, map_iteration, remarked
from loopwright.lower.digits import most_digits
from loopwright.lower.job import Lowering
from loopwright.lower.work import most_trips

# Work is counted in instances of a statement.
_BRIEF = 2**22
_BRIEF_FOR_A_TEAM = 2**27
_BRIEF_FOR_A_CELL = 64
_PAYS_FOR_A_POLL = 1024
# For a `while` whose iterations do not.
_TRIPS_BETWEEN_POLLS = 256
_LARGEST_TILE = 4096
_UNKNOWN_TRIPS = 1000
_SHORTEST_STRIP = 64
# A strip that is no wider cannot make its loop's counter overflow.
_WIDEST_STRIP = 2**40

_Loops: TypeAlias = tuple[For | While, ...]


def insert_polls(code: Code, job: Lowering) -> Code:
    if not job.destination.hosted:
        return code
    label = job.label("stopped")
    data = {item.name for item in items(code) if isinstance(item, Let)}
    code = _Poller(job, data).code(code, label)
    return (Block(label, code),) if any(isinstance(item, Poll) for item in items(code)) else code


def likely_trips(program: Program) -> Affine:
    """Of a loop that the data end. It is short until it polls, or outruns the longest array."""
    lengths = {name for a in program.arrays for n in a.shape if n for name in n.names}
    sizes = (var(size.name) for size in program.sizes if size.name in lengths)
    return maximum(_TRIPS_BETWEEN_POLLS, *sizes)


@dataclass(frozen=True)
class _Poller:
    """`data` names the integers that come from data. `stop` is where to go after Ctrl-C."""

    job: Lowering
    data: set[str]

    def code(self, code: Code, stop: str) -> Code:
        return tuple(new for item in code for new in self._item(item, stop))

    def _item(self, item: Item, stop: str) -> Code:
        match item:
            case For() | While() if _is_brief(item):
                return (item,)
            case For():
                return self._for(item, stop)
            case While():
                return (self._while(item, stop),)
        return (map_bodies(item, lambda body: self.code(body, stop)),)

    def _while(self, loop: While, stop: str) -> While:
        is_due = (var(loop.iterator) % _TRIPS_BETWEEN_POLLS).equals(_TRIPS_BETWEEN_POLLS - 1)
        polls = [Poll(stop)] * (_work(loop.body, math.inf) >= _PAYS_FOR_A_POLL)
        body = self.code(loop.body, stop)
        # Compilers make a better loop of one that begins with its test.
        at = int(bool(body) and _is_exit(body[0]))
        return replace(loop, body=(*body[:at], *polls, Poll(stop, True, is_due), *body[at:]))

    def _for(self, loop: For, stop: str) -> Code:
        """Its iterations poll, or its strips, or both."""
        threads = loop.marks.threads is not None
        polled = not (loop.marks.vector or _work(loop.body, math.inf) < _PAYS_FOR_A_POLL)
        wakes = any(map(self._is_open, band(loop) if polled else items((loop,))))
        # A team cannot leave its loop, only skip the rest. With a reduction, that has no bound.
        if polled and not (threads and loop.marks.reductions):
            return self._in_each_iteration(loop, Poll(stop, wakes))
        start, length = self.job.fresh(f"{loop.iterator}_strip"), _strip_length(loop, polled=polled)
        end = var(start) + (length - 1) * loop.step
        strip = loop.between(var(start), (minimum if loop.step > 0 else maximum)(loop.last, end))
        inside = self._in_each_iteration(strip, Poll(stop)) if polled else (strip,)
        # The call has allowed for a run that is no longer, and the loops round it look for signals.
        is_long = (loop.last - loop.start) // loop.step >= likely_trips(self.job.program)
        body = Poll(stop, wakes, is_long if wakes and not has_loops(loop.body) else TRUE), *inside
        strips = For.over(start, loop.start, loop.last, length * loop.step, body)
        return (remarked(strips, independent=True),)

    def _is_open(self, item: Item) -> bool:
        """Whether it is a loop that the data end."""
        if isinstance(item, For):
            return not self.data.isdisjoint(item.start.names | item.last.names)
        return isinstance(item, While) and most_digits(item) is None

    def _in_each_iteration(self, loop: For, poll: Poll) -> Code:
        if loop.marks.threads is None:
            return (replace(loop, body=(poll, *self.code(loop.body, poll.label))),)
        skip = self.job.label(f"{loop.iterator}_skipped")
        own = replace(poll, label=skip)
        skipping = map_iteration(loop, lambda body: (Block(skip, (own, *self.code(body, skip))),))
        return skipping, Poll(poll.label)


def _is_exit(item: Item) -> bool:
    return isinstance(item, If) and any(isinstance(each, Exit) for each in item.then)


def _is_brief(loop: For | While) -> bool:
    """One statement vouches for all the loops around it, and so for the others in those."""
    found, brief = list(_instances((loop,), ())), set[int]()
    for statement, loops in found:
        accesses = [each.access for each in statement.references] if statement else []
        if id(loops[-1]) not in brief and (
            math.prod(map(_trips, loops)) <= _BRIEF
            or any(_visits(access, loops) <= _BRIEF_FOR_A_CELL for access in accesses)
        ):
            brief.update(map(id, loops))
    return all(id(loops[-1]) in brief for _, loops in found)


def _strip_length(loop: For, *, polled: bool) -> int:
    """How many iterations make a strip. If they are `polled`, a stopped call only skips them."""
    threads = loop.marks.threads is not None
    each = 1 if polled and not loop.marks.merged else _work(loop.body, _UNKNOWN_TRIPS)
    length = int((_BRIEF_FOR_A_TEAM if threads else _BRIEF) // max(each, 1))
    least = _SHORTEST_STRIP ** (1 + threads)
    return max(min(max(length, least), _WIDEST_STRIP // abs(loop.step)), 1)


def _instances(code: Code, around: _Loops) -> Iterator[tuple[Statement | None, _Loops]]:
    """Each statement with the loops round it. None is an assignment or an empty `while`."""
    for item in code:
        inside = (*around, item) if isinstance(item, For | While) else around
        if isinstance(item, Statement):
            yield item, around
        elif isinstance(item, Assign) or (isinstance(item, While) and not statements_in(item.body)):
            yield None, inside
        for body in bodies(item):
            yield from _instances(body, inside)


def _trips(loop: For | While) -> float:
    """Infinite unless a constant bounds them."""
    if isinstance(loop, While):
        return most_digits(loop) or math.inf
    span = most_trips(loop if loop.step > 0 else loop.between(loop.last, loop.start))
    return math.inf if span is None else max(-(-span // abs(loop.step)), 1)


def _work(code: Code, unknown: float) -> float:
    counts = ([_trips(loop) for loop in loops] for _, loops in _instances(code, ()))
    return sum(math.prod(unknown if n == math.inf else n for n in each) for each in counts)


def _visits(access: Access, loops: _Loops) -> float:
    """Roughly how often the loops come to one cell. A subscript accounts for the longest loop that
    moves it, and for the loops inside that one's tiles."""
    left = {loop.iterator: _trips(loop) for loop in loops}
    for index in access.indices:
        moving = _linear_in(index)
        for loop in reversed(loops):
            if isinstance(loop, For) and loop.iterator in moving and _trips(loop) <= _LARGEST_TILE:
                moving |= loop.start.names
        names = sorted(moving & left.keys(), key=lambda name: (left[name], name))
        for name in names:
            if name == names[-1] or left[name] <= _LARGEST_TILE:
                del left[name]
    return math.prod(left.values())


def _linear_in(index: Affine) -> set[str]:
    return {atom for atom, _ in index.terms if isinstance(atom, str)}
