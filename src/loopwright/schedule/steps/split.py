"""Steps that change how iterations are grouped into loops."""

from dataclasses import replace
from functools import partial

from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.names import NodeName
from loopwright.ir.program import Program
from loopwright.ir.tree import Leaf, Loop, loops_along
from loopwright.poly.arithmetic import constant_bound, least
from loopwright.poly.flow import outer_name
from loopwright.poly.positions import occupied, position_names, step_of
from loopwright.schedule.draft import Draft, Site, repositioned, require_positive
from loopwright.schedule.perfect_nests import chains, group_size, nested, rebuilt, require_in_order
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.storage import positions_of


@step
def split(
    draft: Draft, loop: str, factor: int | None = None, *, nparts: int | None = None
) -> Proposal:
    """Strip-mine a loop into blocks of `factor` iterations, or into `nparts` blocks.

    for i in range(n):    ->    for io in range((n + 3) // 4):
        S(i)                        for ii in range(min(4, n - 4 * io)):
                                        S(4 * io + ii)
    """
    if (factor is None) == (nparts is None):
        raise NotApplicable("give either a factor or nparts")
    require_positive(*(("nparts", nparts or 0) if factor is None else ("factor", factor)))
    sites = draft.counted(loop)
    names = draft.derived(loop, "outer"), draft.derived(loop, "inner")

    def strip(site: Site) -> Loop:
        outer, inner = _halves(replace(site.loop, descending=False), *names)
        number, size = _iteration_number(draft.program, site), factor
        if size is None:
            assert nparts is not None
            points = site.points(draft.program)
            last, before = constant_bound(number, points), constant_bound(-number, points)
            if last is None or before != 0:
                body = site.moved(lambda leaf: (affine(0), leaf.positions[site.depth]))
                inner = replace(inner, descending=site.loop.descending)
                return nested((replace(outer, parts=nparts), inner), body)
            size = last // nparts + 1
        positions = number // size, number % size
        body = site.moved(lambda leaf: (at.substitute(positions_of(leaf)) for at in positions))
        return nested((outer, inner), body)

    return Proposal(draft.rewritten(sites, strip), names)


def _iteration_number(program: Program, site: Site) -> Affine:
    """The loop's position in steps, from its start if that is the same in every run."""
    points, position = site.points(program), var(outer_name(site.depth))
    start = least(position, position_names(site.depth + 1), points)
    moved = position - start if start is not None and start.is_linear else position
    return moved // step_of(points, site.depth)


def _halves(loop: Loop, outer: str, inner: str) -> tuple[Loop, Loop]:
    """Threads and a BLAS call stay with the outer half, and the other marks with the inner."""
    return (
        replace(loop, name=outer, vector=False, unroll=1),
        replace(loop, name=inner, threads=None, blas=False),
    )


@step
def tile(draft: Draft, loops: tuple[str, ...], sizes: tuple[int, ...]) -> Proposal:
    """Cut a nest into rectangular tiles, at the multiples of `sizes`.

    for i in range(n):              for it in range((n + 3) // 4):
        for j in range(m):    ->        for jt in range((m + 7) // 8):
            S(i, j)                         for ip in range(min(4, n - 4 * it)):
                                                for jp in range(min(8, m - 8 * jt)):
                                                    S(4 * it + ip, 8 * jt + jp)
    """
    if len(loops) != len(sizes):
        raise NotApplicable("give one size for each loop")
    for size in sizes:
        require_positive("sizes", size)
    found = chains([draft.counted(name) for name in loops], loops)
    tile_names = tuple(draft.derived(name, "tile") for name in loops)
    point_names = tuple(draft.derived(name, "point") for name in loops)

    def cut(chain: tuple[Site, ...], nest: list[Loop], depth: int) -> Loop:
        tiles, points = [], list(nest)
        for site, *names in zip(chain, tile_names, point_names, strict=True):
            outer, points[site.depth - depth] = _halves(site.loop, *names)
            tiles.append(outer)

        def positions(leaf: Leaf) -> list[Affine]:
            blocks, inside = [], list(leaf.positions[depth : depth + len(nest)])
            for site, size in zip(chain, sizes, strict=True):
                blocks.append(site.value(leaf) // size * site.sign)
                inside[site.depth - depth] = site.value(leaf) % size * site.sign
            return blocks + inside

        return nested(tiles + points, repositioned(nest[-1].body, depth, len(nest), positions))

    spans = (sorted(site.address for site in chain) for chain in found)
    jobs = [(at[0], at[-1], partial(cut, chain)) for at, chain in zip(spans, found, strict=True)]
    return Proposal(rebuilt(draft, jobs), (tile_names, point_names))


@step
def merge(draft: Draft, outer: str, inner: str) -> Proposal:
    """Make two nested loops one.

    for i in range(n):              for ij in range(4 * n):
        for j in range(4):    ->        S(ij // 4, ij % 4)
            S(i, j)
    """
    found = chains([draft.sites(outer), draft.sites(inner)], (outer, inner))
    for chain in found:
        require_in_order(chain, adjacent=True)
        around = loops_along(draft.program.body, chain[1].address)[max(chain[0].depth - 1, 0) :]
        if any(loop.parts is not None for loop in around):
            raise NotApplicable(
                "the halves of a split into parts cannot be merged", chain[0].loop.place
            )
    name = draft.derived(outer, found[0][1].loop.variable)

    def join(inner_site: Site, nest: list[Loop], depth: int) -> Loop:
        first, last = nest[0], nest[-1]
        marks = replace(
            first,
            name=name,
            threads=first.threads or last.threads,
            vector=first.vector or last.vector,
            unroll=1,
        )
        level = inner_site.depth
        points = occupied(draft.program, inner_site.loop.leaves, level + 1)
        high = constant_bound(var(outer_name(level)), points)
        low = constant_bound(-var(outer_name(level)), points)
        if high is None or low is None or len(nest) > 2 or group_size(last) > 1:
            own = NodeName.parse(last.name).tagged("merged").node
            hidden = replace(last, name=own, threads=None, vector=False, hidden=True)
            return nested(
                [replace(h, merged=True) for h in (marks, *nest[1:-1])] + [hidden], last.body
            )

        def position(leaf: Leaf) -> tuple[Affine]:
            return (leaf.positions[depth] * (high + low + 1) + leaf.positions[level] + low,)

        return replace(marks, descending=False, body=repositioned(last.body, depth, 2, position))

    jobs = [(first.address, second.address, partial(join, second)) for first, second in found]
    return Proposal(rebuilt(draft, jobs), name)
