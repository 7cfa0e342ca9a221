"""Steps that take a whole new order from a search, or from the user. Marks are not kept."""

from dataclasses import replace

from loopwright.explain.control import control_reason, is_control
from loopwright.ir.affine import Affine, var
from loopwright.ir.control import written_controls
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import (
    Address,
    Body,
    Leaf,
    Loop,
    Node,
    leaves_of,
    loops,
    map_leaves,
    names_of,
    node_at,
)
from loopwright.poly.arithmetic import least
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import most_trips, occupied
from loopwright.poly.search import parsed_order, pluto_order
from loopwright.poly.sharing import sharing
from loopwright.schedule.draft import Draft, Site, replaced, repositioned
from loopwright.schedule.expansion import expanded_where_parted
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.steps.fuse import neighbours, replacing
from loopwright.schedule.storage import positions_of
from loopwright.schedule.time_vectors import tree_of


@step
def pluto_permute(draft: Draft, loop: str) -> Proposal:
    """Search for the shifts, skews, reversals and permutations that put parallel loops outermost.

    for i in range(1, n):                   for j in range(m):
        for j in range(m):            ->        for i in range(1, n):
            a[i, j] += a[i - 1, j]                  a[i, j] += a[i - 1, j]
    """
    return _searched(draft, [_single(draft.counted(loop))])


@step
def pluto_fuse(draft: Draft, first: str, second: str) -> Proposal:
    """Search for the shifts, skews, reversals and permutations that fuse two nests.

    for i in range(n):                  for i in range(n):
        t[i] = a[i]               ->        t[i] = a[i]
    for j in range(n - 1):                  if i >= 1:
        b[j] = t[j + 1]                         b[i - 1] = t[i]
    """
    ends = [_single(draft.counted(first))], [_single(draft.counted(second))]
    ((one, other),) = neighbours(draft, *ends)
    if other.address[-1] > one.address[-1] + 1:
        adjacent = replacing(draft.program, one, other, (one.loop, other.loop), early=True)
        return pluto_fuse(draft.of(adjacent), first, second)
    return _searched(draft, [one, other])


def _single(sites: list[Site]) -> Site:
    if len(sites) > 1:
        name = sites[0].loop.name
        raise NotApplicable(f'"{name}" has {len(sites)} copies; pick one, as in "{name}@0"')
    return sites[0]


def _searched(draft: Draft, sites: list[Site]) -> Proposal:
    """The search sees temporaries expanded, so that they do not tie it down. They stay expanded
    only if the order that it finds needs that."""
    program = draft.program
    for control in sorted(written_controls(program, leaves_of(tuple(e.loop for e in sites)))):
        message = f"the search takes affine nests only, and {control_reason(program, control)}"
        raise NotApplicable(message, sites[0].loop.place)
    after: Body = ()
    for site in sites:
        parts = range(len(site.loop.leaves))
        program, copies = expanded_where_parted(draft, program, site.address, parts)
        after += copies
    address, depth = sites[0].address, sites[0].depth
    old = tuple(node_at(program.body, site.address) for site in sites)
    new = tree_of(draft, program, pluto_order(program, old, depth, fuse=True), depth)
    nests = {at: node for at, node in enumerate(new) if isinstance(node, Loop)}
    nests = {at: nest for at, nest in nests.items() if all(_share(nest, each) for each in old)}
    failure = "the search found no order that "
    failure += "lets these nests share a loop" if old[1:] else "leaves a loop here"
    if not nests:
        raise NotApplicable(failure, sites[0].loop.place)
    main = max(nests, key=lambda at: max(len(leaf.positions) for leaf in nests[at].leaves))
    if old[1:]:
        new = (*new[:main], _side_by_side(program, nests[main], old, depth), *new[main + 1 :])

    def proposal(base: Program, body: Body) -> Proposal:
        result = replaced(base, [(address, body)], len(sites))
        parallel = _parallel_depth(draft, result, (*address[:-1], address[-1] + main))
        return Proposal(result, (nests[main].name, parallel))

    grown = replace(proposal(program, new + after), obstacle=failure)
    divided = any(leaf.statement not in draft.program.statement for leaf in leaves_of(new))
    if program is draft.program or divided:
        return grown
    return replace(proposal(draft.program, new), otherwise=grown)


def _share(nest: Node, old: Node) -> list[Leaf]:
    """The leaves of a new nest that come from an old one."""
    inside = {(leaf.statement, leaf.filter) for leaf in old.leaves}
    return [leaf for leaf in nest.leaves if (leaf.statement, leaf.filter) in inside]


def _side_by_side(program: Program, loop: Loop, old: Body, depth: int) -> Loop:
    """The search may run one nest after the other in a single loop. Then they are made to start
    together, and the checker says whether they can."""
    shares, name = [_share(loop, each) for each in old], outer_name(depth)
    one, other = (occupied(program, leaves, depth + 1) for leaves in shares)
    if most_trips(one & other, depth) not in (0, 1):
        return loop
    first, second = (least(var(name), (name,), points) for points in (one, other))
    assert first is not None and second is not None

    def position(leaf: Leaf) -> tuple[Affine]:
        delay = (first - second).substitute(positions_of(leaf)) * (leaf in shares[1])
        return (leaf.positions[depth] + delay,)

    return replace(loop, body=repositioned(loop.body, depth, 1, position))


def _parallel_depth(draft: Draft, program: Program, address: Address) -> int:
    """How many perfectly nested loops, from the one at `address` in, could take threads."""
    node = node_at(program.body, address)
    if not isinstance(node, Loop) or sharing(program, address, draft.fp).races:
        return 0
    return 1 + (_parallel_depth(draft, program, (*address, 0)) if len(node.body) == 1 else 0)


@step
def reschedule(draft: Draft, isl_map: str) -> Proposal:
    """Run every statement in the lexicographic order of the times that an isl map gives it.

    for i in range(n):              # { S0[i, j] -> [j, i] }
        for j in range(m):    ->    for j in range(m):
            S0(i, j)                    for i in range(n):
                                            S0(i, j)
    """
    program = draft.program
    body = tree_of(draft, program, parsed_order(program, isl_map), 0)
    names, timed = tuple(loop.name for _, loop in loops(body)), names_of(body)
    for each in program.statements:
        if each.name not in timed and is_control(program, each.target.array):
            reason = control_reason(program, each.target.array)
            raise NotApplicable(f"{reason}, which a map cannot say; use permute", each.place)
    untimed = {each.name for each in program.statements if each.is_auxiliary} - timed
    rest = map_leaves(program.body, lambda leaf: leaf if leaf.statement in untimed else None)
    ahead = Proposal(replace(program, body=rest + body), names) if rest else None
    return Proposal(replace(program, body=body + rest), names, ahead)
