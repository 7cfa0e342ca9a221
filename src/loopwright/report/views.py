"""Which plots go with a step."""

from itertools import combinations
from typing import NamedTuple

from loopwright.ir.errors import Witness
from loopwright.ir.printer import format_affine
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import shared_depth
from loopwright.report.arrows import arrows
from loopwright.report.plot import Plot
from loopwright.report.slices import around_witness, close_up, companions, drawable, far_view
from loopwright.report.timing import Clock

_TILES_ALONG_A_FAR_VIEW = 4


class PlaneView(NamedTuple):
    """One plane of an iteration space: from close by, and from afar if its tiles need that."""

    close: Plot
    far: Plot | None = None


def lead_after(source: Program, before: Program, after: Program) -> Statement | None:
    """The deepest statement that runs differently after a step, if one in a loop does."""
    old, new = Clock(before), Clock(after)
    moved = [each for each in drawable(source) if _manner(old, each) != _manner(new, each)]
    return deepest([each for each in moved if new.leaves(each)])


def deepest(statements: list[Statement]) -> Statement | None:
    looped = (each for each in statements if each.iterators)
    return max(looped, key=lambda each: (len(each.iterators), len(each.references)), default=None)


def _manner(clock: Clock, statement: Statement) -> tuple[object, ...]:
    return tuple(
        (leaf, tuple((loop.threads, loop.vector, loop.is_grouping) for loop in around))
        for _, leaf, around in clock.leaves(statement)
    )


def looks(source: Program, program: Program, lead: Statement) -> object:
    """A key that is equal for two programs only if `lead` has the same views in both."""
    clock, drawn = Clock(program), companions(source, lead)
    addresses = [address for each in drawn for address, _, _ in clock.leaves(each)]
    # Copies and packing come and go between the leaves, but only the leaves' order shows.
    layout = tuple((a < b, shared_depth(a, b)) for a, b in combinations(addresses, 2))
    return lead, layout, tuple(_manner(clock, each) for each in drawn)


def order_of(program: Program, lead: Statement) -> str | None:
    """Its positions in the loops around it, as in `S0[t, i] -> [t, i + t]`, if it has one set."""
    orders = {leaf.positions for _, leaf, _ in Clock(program).leaves(lead)}
    if len(orders) != 1:
        return None
    positions = ", ".join(map(format_affine, orders.pop()))
    return f"{lead.label}[{', '.join(lead.iterators)}] → [{positions}]"


def views(source: Program, program: Program, lead: Statement) -> list[PlaneView]:
    """The planes of the two outermost iterators and the innermost, those with arrows first."""
    clock, found = Clock(program), []
    axes = list(dict.fromkeys((*lead.iterators[:2], lead.iterators[-1])))
    planes: list[tuple[str | None, str]] = [*combinations(axes, 2)] or [(None, axes[0])]
    for down, across in planes:
        if (part := close_up(source, lead, down, across)) is None:
            continue
        sizes = {name: clock.tile_size(lead, name) for name in (down, across) if name}
        far = None
        if (largest := max(sizes.values())) >= max(len(part.rows), len(part.columns), 2):
            reach = {
                name: _TILES_ALONG_A_FAR_VIEW * (size if size > 1 else largest)
                for name, size in sizes.items()
            }
            if wide := far_view(source, part.layers[0], reach):
                far = Plot(wide, clock, far=True)
        drawn = arrows(source, part)
        found.append((not drawn, PlaneView(Plot(part, clock, arrows=drawn), far)))
    return [view for _, view in sorted(found, key=lambda pair: pair[0])]


def witness_view(source: Program, program: Program, witness: Witness) -> PlaneView | None:
    if (found := around_witness(source, witness)) is None:
        return None
    part, first, second = found
    return PlaneView(
        Plot(part, Clock(program), arrows=arrows(source, part), witness=(first, second))
    )
