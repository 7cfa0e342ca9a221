"""Fission into any number of loops, in any order."""

from loopwright.ir.errors import NotApplicable
from loopwright.ir.tree import node_at, placed_leaves
from loopwright.schedule.draft import Draft, replaced
from loopwright.schedule.expansion import expanded_where_parted
from loopwright.schedule.perfect_nests import parted
from loopwright.schedule.registry import Proposal, step


@step
def distribute(draft: Draft, loop: str, groups: tuple[tuple[str, ...], ...]) -> Proposal:
    """Give each group of statements its own copy of a loop, in the order of the groups.

    Any array that each iteration writes before it reads is expanded if the groups part its uses.

    for i in range(n):          for i in range(n):
        S0(i)                       S1(i)
        S1(i)             ->    for i in range(n):
        S2(i)                       S0(i)
                                    S2(i)
    """
    program = draft.program
    named = [(at, n) for n, group in enumerate(groups) for e in group for at, _ in draft.nodes(e)]
    brought = [(other, number) for at, number in named for other in draft.with_controls(at)]
    group_of = {
        address + inside[1:]: number
        for address, number in brought + named
        for inside, _ in placed_leaves((node_at(program.body, address),))
    }
    names = tuple(draft.derived(loop, "part") for _ in groups)
    for site in reversed(draft.counted(loop)):
        leaves = placed_leaves(site.loop.body, site.address)
        for number, (address, leaf) in enumerate(leaves):
            if draft.is_auxiliary(leaf):
                near = (at for at, _ in leaves[number:] + leaves[:number][::-1] if at in group_of)
                group_of[address] = group_of.get(next(near, address), 0)
        if missing := [leaf for address, leaf in leaves if address not in group_of]:
            raise NotApplicable(f"{draft.name_of(missing[0])} is in no group", site.loop.place)
        numbers = [group_of[address] for address, _ in leaves]
        program, after = expanded_where_parted(
            draft, program, site.address, numbers, any_array=True
        )
        loops = parted(program, site.address, numbers, names)
        program = replaced(program, [(site.address, loops + after)])
    return Proposal(program, names)
