"""Steps that change which loop is outside which, or which sibling comes first."""

from dataclasses import replace
from functools import partial
from itertools import zip_longest

from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.tree import Address, Body, Leaf, Loop, body_at, loops_along, map_leaves, node_at
from loopwright.schedule.draft import Draft, replaced, repositioned
from loopwright.schedule.expansion import expanded_where_parted
from loopwright.schedule.formula import evaluate, parse_formula, size_names
from loopwright.schedule.perfect_nests import (
    Chain,
    chains,
    group_size,
    nested,
    rebuilt,
    require_in_order,
)
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.steps.marks import constant_trips, require_unrollable


@step
def reorder(draft: Draft, *loops: str) -> Proposal:
    """Put nested loops in a new order, outermost first. An imperfect nest is distributed first.

    for i in range(n):              for j in range(n):
        for j in range(i):    ->        for i in range(j + 1, n):
            S(i, j)                         S(i, j)
    """
    jobs = []
    for chain in chains([draft.sites(name) for name in loops], loops):
        slots = sorted(chain, key=lambda site: site.depth)
        moves = [(slot, site) for slot, site in zip(slots, chain, strict=True) if slot is not site]
        if not moves:
            continue
        top, bottom = moves[0][0], moves[-1][0]
        end = bottom.address + (0,) * (group_size(bottom.loop) - 1)
        around = loops_along(draft.program.body, end)
        incoming = {slot.depth: site.depth for slot, site in moves}
        order: list[int] = []
        depth = top.depth
        while depth < len(end):
            source = incoming.get(depth, depth)
            order += range(source, source + group_size(around[source]))
            depth += group_size(around[depth])
        _require_halves_together(around, [*range(top.depth), *order])
        jobs.append((top.address, end, partial(_in_order, order)))
    return Proposal(rebuilt(draft, jobs))


def _require_halves_together(around: list[Loop], order: list[int]) -> None:
    """`order` has the old depth of each loop, in their new order."""
    for depth, following in zip_longest(order, order[1:]):
        if (outer := around[depth]).parts is not None and following != depth + 1:
            inner = outer.body[0]
            assert isinstance(inner, Loop)
            message = (
                f'"{inner.name}" must stay right inside "{outer.name}": over a symbolic extent, '
                "the size of a part is not affine. Move the two together, or split by a factor"
            )
            raise NotApplicable(message, outer.place)


def _in_order(order: list[int], nest: list[Loop], depth: int) -> Loop:
    body = repositioned(
        nest[-1].body, depth, len(nest), lambda leaf: (leaf.positions[at] for at in order)
    )
    return nested([nest[at - depth] for at in order], body)


@step
def permute(draft: Draft, loops: tuple[str, ...], to: str) -> Proposal:
    """Run a nest in the order of any one-to-one quasi-affine map of its iterators.

    for i in range(n):              for w in range(2 * n - 1):
        for j in range(n):    ->        for j in range(max(0, w - n + 1), min(n, w + 1)):
            S(i, j)                         S(w - j, j)
    """
    found = chains([draft.counted(name) for name in loops], loops)
    parameters, formulas = parse_formula(to)
    if parameters is None:
        parameters = [site.loop.variable for site in found[0]]
    if len(set(parameters)) != len(loops) or len(parameters) != len(loops) or not formulas:
        raise NotApplicable(f"`to` must map {len(loops)} differently named iterators to new ones")
    slots = [f"${number}" for number in range(len(loops))]
    known = size_names(draft.program) | dict(zip(parameters, map(var, slots), strict=True))
    values = [evaluate(formula, known) for formula in formulas]
    names = []
    for value in values:
        used = [
            site.loop.variable
            for site, slot in zip(found[0], slots, strict=True)
            if slot in value.names
        ]
        names.append(draft.fresh(f"{'_'.join(used) or 'time'}_new"))

    def mapped(chain: Chain, nest: list[Loop], depth: int) -> Loop:
        def positions(leaf: Leaf) -> list[Affine]:
            iterators = {slot: site.value(leaf) for slot, site in zip(slots, chain, strict=True)}
            return [value.substitute(iterators) for value in values]

        # A loop that the map only moves keeps its marks.
        moved = {var(slot): site.loop for slot, site in zip(slots, chain, strict=True)}
        plain = Loop("", (), nest[0].place)
        headers = [
            replace(moved.get(value, plain), name=name, descending=False)
            for value, name in zip(values, names, strict=True)
        ]
        return nested(headers, repositioned(nest[-1].body, depth, len(nest), positions))

    jobs = []
    for chain in found:
        ordered = tuple(sorted(chain, key=lambda site: site.depth))
        require_in_order(ordered, adjacent=True)
        jobs.append((ordered[0].address, ordered[-1].address, partial(mapped, chain)))
    return Proposal(rebuilt(draft, jobs), tuple(names))


@step
def swap(draft: Draft, *nodes: str) -> Proposal:
    """Put sibling loops and statements in a new order.

    S0()    ->    S1()
    S1()          S0()
    """
    if len(set(nodes)) != len(nodes) or len(nodes) < 2:
        raise NotApplicable("name at least two nodes, each once")
    copies = [draft.nodes(name) for name in nodes]
    changes: list[tuple[Address, Body]] = []
    for parent in {address[:-1]: None for address, _ in copies[0]}:
        groups = [[at for at, _ in found if at[:-1] == parent] for found in copies]
        if all(groups):
            # What goes with a loop takes one place with it.
            runs = {at: draft.with_controls(at) for group in groups for at in group}
            if sum(map(len, runs.values())) > len(set().union(*runs.values())):
                runs = {at: [at] for at in runs}
            for place, run in zip(sorted(runs), runs.values(), strict=True):
                nodes_there = tuple(node_at(draft.program.body, at) for at in run)
                changes += ((at, nodes_there if at == place else ()) for at in runs[place])
    if not changes:
        raise NotApplicable("these are not siblings: they do not stand in the same loop")
    return Proposal(replaced(draft.program, changes))


@step
def blend(draft: Draft, loop: str) -> Proposal:
    """Unroll a loop of constant length, and interleave its copies statement by statement.

    for r in range(2):              S0(0); S0(1)
        S0(r)                 ->    for c in range(n):
        for c in range(n):              S1(0, c); S1(1, c)
            S1(r, c)
    """
    program = draft.program
    for site in reversed(draft.counted(loop)):
        header = replace(site.loop, unroll=constant_trips(draft.program, site))
        parts = range(len(site.loop.leaves))
        program, after = expanded_where_parted(draft, program, site.address, parts, site.depth)

        def sunk(leaf: Leaf, header: Loop = header, depth: int = site.depth) -> Loop:
            at = leaf.positions
            positions = (*at[:depth], *at[depth + 1 :], at[depth])
            return replace(header, body=(replace(leaf, positions=positions),))

        body = map_leaves(body_at(program.body, site.address), sunk)
        program = replaced(program, [(site.address, body + after)])
    return Proposal(require_unrollable(program))
