"""Steps that join two loops in a row, or part one into two."""

from dataclasses import replace

from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.program import Program
from loopwright.ir.tree import Body, Leaf, Loop, body_at, loops_along, map_leaves, placed_leaves
from loopwright.schedule.draft import Draft, Site, replaced
from loopwright.schedule.expansion import expanded_where_parted
from loopwright.schedule.formula import evaluate, one_formula, size_names
from loopwright.schedule.perfect_nests import parted
from loopwright.schedule.registry import Proposal, step


def neighbours(draft: Draft, firsts: list[Site], seconds: list[Site]) -> list[tuple[Site, Site]]:
    """The copies of one loop that a copy of the other follows, with only auxiliary code between."""
    following = {site.address: site for site in seconds}
    pairs: list[tuple[Site, Site]] = []
    for site in firsts:
        *above, number = site.address
        later = enumerate(body_at(draft.program.body, tuple(above))[number + 1 :], number + 1)
        stops = (n for n, node in later if (*above, n) in following or not draft.is_auxiliary(node))
        other = following.get((*above, next(stops, number)))
        if (
            other
            and other.address != site.address
            and not (pairs and pairs[-1][1].address == site.address)
        ):
            pairs.append((site, other))
    if not pairs:
        one, last = firsts[0].loop, seconds[0].loop
        raise NotApplicable(f'"{last.name}" does not come right after "{one.name}"', last.place)
    return pairs


def replacing(program: Program, one: Site, other: Site, new: Body, *, early: bool) -> Program:
    """With `new` in the place of two neighbours. What was between them comes `early`, or after."""
    start, stop = one.address[-1], other.address[-1]
    between = body_at(program.body, one.address[:-1])[start + 1 : stop]
    nodes = between + new if early else new + between
    return replaced(program, [(one.address, nodes)], stop - start + 1)


@step
def fuse(draft: Draft, first: str, second: str) -> Proposal:
    """Join two loops in a row. Iterations with equal iterator values become one.

    for i in range(n):              for i in range(n):
        S0(i)                 ->        S0(i)
    for j in range(2, n):               if i >= 2:
        S1(j)                               S1(i)
    """
    pairs = neighbours(draft, draft.counted(first), draft.counted(second))
    name = draft.derived(first, "fused")

    def joined(one: Site, other: Site) -> Loop:
        return replace(
            one.loop,
            name=name,
            body=one.loop.body + other.moved(lambda leaf: (other.value(leaf) * one.sign,)),
            threads=one.loop.threads or other.loop.threads,
            vector=one.loop.vector or other.loop.vector,
        )

    def proposal(*, early: bool) -> Proposal:
        program = draft.program
        for one, other in reversed(pairs):
            program = replacing(program, one, other, (joined(one, other),), early=early)
        return Proposal(program, name)

    if all(other.address[-1] == one.address[-1] + 1 for one, other in pairs):
        return proposal(early=True)
    return proposal(early=True).or_else(proposal(early=False))


@step
def fission(draft: Draft, loop: str, after: str) -> Proposal:
    """Part a loop into two in a row. Temporaries that both halves use are expanded.

    for i in range(n):          for i in range(n):
        t = a[i] + 1      ->        t[i] = a[i] + 1
        b[i] = t * t            for i in range(n):
                                    b[i] = t[i] * t[i]
    """
    program, ends = draft.program, [draft.with_controls(at)[-1] for at, _ in draft.nodes(after)]
    names = draft.derived(loop, "first"), draft.derived(loop, "second")
    for site in reversed(draft.sites(loop)):
        end = max((address for address in ends if site.encloses(address)), default=None)
        leaves = placed_leaves(site.loop.body, site.address)
        parts = [int(end is None or address[: len(end)] > end) for address, _ in leaves]
        if end is None or not any(parts):
            continue
        program, copies = expanded_where_parted(draft, program, site.address, parts, len(end) - 2)
        halves = parted(program, site.address, parts, names)
        program = replaced(program, [(site.address, halves + copies)])
    if program is draft.program:
        raise NotApplicable(f'"{after}" must stand inside "{loop}", with something after it')
    return Proposal(program, names)


@step
def cut(draft: Draft, loop: str, at: str | int) -> Proposal:
    """Part a loop's range into the iterations below `at` and the rest, keeping their order.

    for i in range(n):    ->    for i in range(min(n, k)):
        S(i)                        S(i)
                                for i in range(max(0, k), n):
                                    S(i)
    """
    program, sites = draft.program, draft.counted(loop)
    formula = one_formula("at", at)
    below, rest = draft.derived(loop, "below"), draft.derived(loop, "rest")

    def halves(site: Site) -> Body:
        outer = loops_along(program.body, site.address[:-1])

        def bound(leaf: Leaf) -> Affine:
            known = size_names(program)
            fixed = frozenset().union(*(at.names for at in leaf.positions[: site.depth]))
            iterators = program.statement[leaf.statement].iterators
            known |= {name: var(name) for name in iterators if name in fixed}
            for depth, each in enumerate(outer):
                if not each.is_grouping:
                    known[each.variable] = Site(site.address[: depth + 1], each).value(leaf)
            return evaluate(formula, known)

        def half(name: str, low: bool) -> Loop:
            def narrowed(leaf: Leaf) -> Leaf:
                is_below = site.value(leaf) < bound(leaf)
                return replace(leaf, filter=leaf.filter & (is_below if low else ~is_below))

            return replace(site.loop, name=name, body=map_leaves(site.loop.body, narrowed))

        return (half(below, True), half(rest, False))[:: site.sign]

    return Proposal(draft.rewritten(sites, halves), (below, rest))
