"""Steps that renumber one loop's iterations. The loop keeps its name."""

from dataclasses import replace

from loopwright.ir.tree import Loop, loops_along
from loopwright.schedule.draft import Draft, Site, replaced, repositioned
from loopwright.schedule.formula import evaluate, one_formula, size_names
from loopwright.schedule.perfect_nests import chains, group_size, nested, require_in_order
from loopwright.schedule.registry import Proposal, step


@step
def skew(draft: Draft, inner: str, outer: str, factor: int = 1) -> Proposal:
    """Add `factor` times the outer iterator to the inner one.

    for i in range(n):              for i in range(n):
        for j in range(m):    ->        for j in range(i, m + i):
            S(i, j)                         S(i, j - i)
    """

    def skewed(around: Site, site: Site) -> Loop:
        require_in_order((around, site), adjacent=False)
        body = site.moved(
            lambda leaf: ((site.value(leaf) + around.value(leaf) * factor) * site.sign,)
        )
        return replace(site.loop, body=body)

    found = chains([draft.counted(outer), draft.counted(inner)], (outer, inner))
    changes = [(site.address, (skewed(around, site),)) for around, site in found]
    return Proposal(replaced(draft.program, changes))


@step
def shift(draft: Draft, loop: str, by: int | str) -> Proposal:
    """Add a number or a size to the iterator. That decides what `fuse` and `tile` put together.

    for i in range(n):    ->    for i in range(2, n + 2):
        S(i)                        S(i - 2)
    """
    amount = evaluate(one_formula("by", by), size_names(draft.program))

    def shifted(site: Site) -> Loop:
        return replace(
            site.loop, body=site.moved(lambda leaf: ((site.value(leaf) + amount) * site.sign,))
        )

    return Proposal(draft.rewritten(draft.counted(loop), shifted))


@step
def reverse(draft: Draft, loop: str) -> Proposal:
    """Run a loop from its last iteration to its first.

    for i in range(n):    ->    for i in range(n - 1, -1, -1):
        S(i)                        S(i)
    """

    def backwards(site: Site) -> Loop:
        count = group_size(site.loop)
        nest = loops_along((site.loop,), (0,) * count)
        body = repositioned(
            nest[-1].body,
            site.depth,
            count,
            lambda leaf: (-at for at in leaf.positions[site.depth : site.depth + count]),
        )
        return nested([replace(each, descending=not each.descending) for each in nest], body)

    sites = draft.sites(loop)
    return Proposal(
        draft.rewritten(sites if sites[0].loop.merged else draft.counted(loop), backwards)
    )
