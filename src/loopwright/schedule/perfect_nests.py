"""Chains of nested loops, made perfect by distribution so that steps can rearrange them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from loopwright.ir.errors import NotApplicable
from loopwright.ir.names import NodeName
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Loop, Node, loops_along, map_leaves, node_at
from loopwright.schedule.draft import Draft, Site, replaced
from loopwright.schedule.expansion import expanded_where_parted

# The loops that a step names, in the order of its arguments, as they lie on one path.
Chain = tuple[Site, ...]


def chains(copies: Sequence[list[Site]], names: Sequence[str]) -> list[Chain]:
    """Each path through the tree that has a copy of every loop."""
    if not names or len({NodeName.parse(name).node for name in names}) != len(names):
        raise NotApplicable("name each loop once, and at least one")
    found = []
    for innermost in (site for sites in copies for site in sites):
        chain = tuple(
            site
            for sites in copies
            for site in sites
            if site is innermost or site.encloses(innermost.address)
        )
        if len(chain) == len(copies):
            found.append(chain)
    if not found:
        listed = ", ".join(f'"{name}"' for name in names)
        raise NotApplicable(f"{listed} are not nested in one another", copies[0][0].loop.place)
    return found


def require_in_order(chain: Chain, adjacent: bool) -> None:
    for outer, inner in pairwise(chain):
        if not outer.encloses(inner.address):
            message = f'"{inner.loop.name}" is not inside "{outer.loop.name}"'
            raise NotApplicable(message, inner.loop.place)
        if adjacent and inner.depth > outer.depth + group_size(outer.loop):
            message = f'another loop lies between "{outer.loop.name}" and "{inner.loop.name}"'
            raise NotApplicable(message, inner.loop.place)


def group_size(loop: Loop) -> int:
    """How many levels of the tree a merged loop takes."""
    child = loop.body[0]
    return 1 + group_size(child) if loop.merged and isinstance(child, Loop) else 1


def nested(headers: Sequence[Loop], body: Body) -> Loop:
    """`headers` around `body`, outermost first."""
    for header in reversed(headers):
        body = (replace(header, body=body),)
    assert isinstance(body[0], Loop)
    return body[0]


def parted(
    program: Program, address: Address, parts: Sequence[int], names: Sequence[str]
) -> tuple[Loop, ...]:
    """A copy of the loop at `address` for each of `names`, unless it would be empty. `parts` says
    which copy each of its leaves goes to."""
    loop = loops_along(program.body, address)[-1]

    def share(part: int) -> Body:
        numbers = iter(parts)
        return map_leaves(loop.body, lambda leaf: leaf if next(numbers) == part else None)

    copies = (replace(loop, name=name, body=share(part)) for part, name in enumerate(names))
    return tuple(copy for copy in copies if copy.body)


Rebuild = Callable[[list[Loop], int], Loop]


def rebuilt(draft: Draft, jobs: Sequence[tuple[Address, Address, Rebuild]]) -> Program:
    """For each job, make the loops from one address down to the other a perfect nest, and rebuild
    it. What else they hold goes into copies of them, before and after."""
    program = draft.program
    for top in sorted({top for top, _, _ in jobs}, reverse=True):
        bottoms = {bottom: rebuild for at, bottom, rebuild in jobs if at == top}
        parts = _distributed(node_at(program.body, top), top, bottoms)
        after: Body = ()
        if len(parts) > 1:
            numbers = [number for number, (part, _) in enumerate(parts) for _ in part.leaves]
            deepest = max(map(len, bottoms)) - 2
            program, after = expanded_where_parted(draft, program, top, numbers, deepest)
            parts = _distributed(node_at(program.body, top), top, bottoms)
        new = tuple(
            part
            if bottom is None
            else bottoms[bottom](
                loops_along((part,), (0,) * (len(bottom) - len(top) + 1)), len(top) - 1
            )
            for part, bottom in parts
        )
        program = replaced(program, [(top, new + after)])
    return program


def _distributed(
    node: Node, address: Address, bottoms: dict[Address, Rebuild]
) -> list[tuple[Node, Address | None]]:
    """Copies of `node` in a row, each with the one bottom that it leads to, if any."""
    if address in bottoms:
        return [(node, address)]
    if not isinstance(node, Loop) or all(at[: len(address)] != address for at in bottoms):
        return [(node, None)]
    inner = (
        part
        for number, child in enumerate(node.body)
        for part in _distributed(child, (*address, number), bottoms)
    )
    return [
        (replace(node, body=tuple(child for child, _ in run)), bottom)
        for bottom, run in groupby(inner, key=lambda part: part[1])
    ]
