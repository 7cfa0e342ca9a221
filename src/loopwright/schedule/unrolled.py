"""Unrolling is a mark until a step picks one of the copies that it makes, as with `"j@1"`."""

from collections.abc import Iterable
from dataclasses import replace

from loopwright.ir.affine import var
from loopwright.ir.names import NodeName
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, loops, nodes
from loopwright.poly.arithmetic import least
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import most_trips, step_of
from loopwright.poly.sharing import restricted
from loopwright.schedule.draft import Draft, Site, replaced, repositioned
from loopwright.schedule.log import strings_in
from loopwright.schedule.registry import Value
from loopwright.schedule.storage import positions_of


def with_copies_written_out(draft: Draft, arguments: Iterable[Value]) -> Program:
    """The program with the unrolled loops around each `name@k` replaced by their copies."""
    program = draft.program
    names = map(NodeName.parse, strings_in(arguments))
    picked = {name.node for name in names if name.copy is not None}
    while picked:
        around = [
            Site(address, loop)
            for address, loop in loops(program.body)
            if loop.unroll > 1 and not loop.concurrent and not loop.is_grouping
            if any(draft.name_of(node) in picked for _, node in nodes(loop.body))
        ]
        if not around:
            break
        program = replaced(program, [(around[-1].address, _written_out(program, around[-1]))])
    return program


def _written_out(program: Program, site: Site) -> Body:
    points, position = site.points(program), outer_name(site.depth)
    first = least(var(position), (position,), points)
    assert first is not None
    number, factor = (var(position) - first) // step_of(points, site.depth), site.loop.unroll
    trips = most_trips(points, site.depth)
    whole = trips is not None and trips <= factor
    copies = tuple(
        node
        for copy in range(factor)
        for node in restricted(site.loop.body, (number if whole else number % factor).equals(copy))
    )
    if whole:
        return repositioned(copies, site.depth, 1, lambda _: ())
    body = repositioned(
        copies, site.depth, 1, lambda leaf: (number.substitute(positions_of(leaf)) // factor,)
    )
    return (replace(site.loop, body=body, unroll=1, descending=False),)
