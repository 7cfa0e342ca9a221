"""Dropping the instances whose results nobody sees."""

from dataclasses import replace

from loopwright.ir.statement import Statement
from loopwright.poly.arithmetic import implies, satisfiable, simplify
from loopwright.poly.lifetime import live_instances
from loopwright.schedule.dead_code import without
from loopwright.schedule.draft import Draft
from loopwright.schedule.registry import Proposal, step


@step
def prune(draft: Draft, node: str) -> Proposal:
    """Drop the instances in a node whose cells are overwritten, or forgotten, before any read.

    for t in range(steps):              for t in range(steps):
        for i in range(n):        ->        for i in range(n):
            last[i] = f(t, i)                   if t == steps - 1: last[i] = f(t, i)
    """
    program, changed = draft.program, dict[str, Statement]()
    for leaf in (leaf for _, found in draft.nodes(node) for leaf in found.leaves):
        whole = program.statement[leaf.statement]
        kept = live_instances(program, whole) | ~leaf.filter
        if not implies(whole.domain, kept):
            domain = simplify(changed.get(whole.name, whole).domain & kept)
            changed[whole.name] = replace(whole, domain=domain)
    idle = {name for name, each in changed.items() if not satisfiable(each.domain)}
    statements = tuple((program.statement | changed).values())
    return Proposal(without(replace(program, statements=statements), idle, set()))
