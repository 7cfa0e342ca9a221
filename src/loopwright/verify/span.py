"""The smallest part of a program that a proposal changes. The checks look only there."""

from dataclasses import dataclass
from itertools import compress, count
from operator import is_not

from loopwright.ir.affine import Affine
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Loop, body_at, leaves_of


@dataclass(frozen=True)
class Span:
    """Siblings inside the loop at `above`, before and after. All around them is as it was."""

    above: Address
    old: Body
    new: Body
    # How many siblings come before them.
    start: int = 0

    @property
    def depth(self) -> int:
        return len(self.above)

    @property
    def statements(self) -> set[str]:
        """The names of those in it, before or after."""
        return {leaf.statement for leaf in leaves_of(self.old + self.new)}


def whole(before: Program, after: Program) -> Span:
    return Span((), before.body, after.body)


def with_siblings(span: Span, before: Program, after: Program) -> Span:
    """The whole body of the loop that the span lies in."""
    if not span.above:
        return span
    return Span(span.above, body_at(before.body, span.above), body_at(after.body, span.above))


def changed_statements(before: Program, after: Program) -> frozenset[str]:
    """The names of the statements that are new, gone or different."""
    if before.statements is after.statements:
        return frozenset()
    return frozenset(each.name for each in {*before.statements} ^ {*after.statements})


def changed_nests(before: Program, after: Program) -> Span:
    """The outermost nodes that differ."""
    return _trimmed(whole(before, after), changed_statements(before, after))


def changed_span(before: Program, after: Program) -> Span:
    changed = changed_statements(before, after)
    span = _trimmed(whole(before, after), changed)
    while True:
        match span.old, span.new:
            case [Loop() as old], [Loop() as new]:
                inside = _trimmed(Span((*span.above, span.start), old.body, new.body), changed)
                if _same_iterations(inside):
                    span = inside
                    continue
        return span


def _trimmed(span: Span, changed: frozenset[str]) -> Span:
    """Without the siblings at either end that are as they were."""

    def same(old: Body, new: Body) -> int:
        most = min(len(old), len(new))
        # Steps share the nests that they leave alone, and this skips those with no Python.
        suspects = range(most) if changed else compress(count(), map(is_not, old, new))
        for n in suspects:
            if not (old[n] is new[n] or old[n] == new[n]) or changed & old[n].names:
                return n
        return most

    start = same(span.old, span.new)
    old, new = span.old[start:], span.new[start:]
    end = same(old[::-1], new[::-1])
    return Span(span.above, old[: len(old) - end], new[: len(new) - end], start)


def _same_iterations(span: Span) -> bool:
    """Whether each instance has the same position as before in the loop around the span."""
    positions: dict[str, tuple[Affine, ...]] = {}
    return all(
        positions.setdefault(leaf.statement, at := leaf.positions[span.depth - 1 : span.depth])
        == at
        for leaf in leaves_of(span.old + span.new)
    )
