"""Steps that put loops or a test around a node, and leave the order inside it alone."""

import ast
from contextlib import suppress

from loopwright.ir.affine import Affine, Condition, all_of, var
from loopwright.ir.errors import NotApplicable
from loopwright.ir.tree import Address, Leaf, Loop, loops_along
from loopwright.poly.flow import outer_name
from loopwright.schedule.draft import Draft, Site, replaced, repositioned
from loopwright.schedule.formula import evaluate, parse_formula, size_names
from loopwright.schedule.perfect_nests import nested
from loopwright.schedule.registry import Proposal, step
from loopwright.schedule.steps.tails import running_only

_COMPARISONS = {
    ast.Eq: Affine.equals,
    ast.Lt: Affine.__lt__,
    ast.LtE: Affine.__le__,
    ast.Gt: Affine.__gt__,
    ast.GtE: Affine.__ge__,
}


@step
def wrap(draft: Draft, loop: str, positions: tuple[tuple[str, ...], ...]) -> Proposal:
    """Put new loops around a loop. Each statement gives its place in them by its own iterators.

    This tiles what is not a perfect nest: by the cells that are written, or in time.

    for i in range(n):              # [["S0", "i // 4"], ["S1", "j // 4"]]
        S0(i)                       for b in range((n + 3) // 4):
        for j in range(i):    ->        for i in range(4 * b, n):
            S1(i, j)                        if i < 4 * b + 4: S0(i)
                                            for j in range(4 * b, min(i, 4 * b + 4)):
                                                S1(i, j)
    """
    if not positions or any(len(pair) != 2 for pair in positions):
        raise NotApplicable('`positions` is a list of pairs such as ["S0", "i // 32, j // 32"]')
    program, sites = draft.program, draft.counted(loop)
    formulas = {label: parse_formula(text)[1] for label, text in positions}
    if len({len(each) for each in formulas.values()}) != 1 or not formulas[positions[0][0]]:
        raise NotApplicable("every statement needs the same number of positions, at least one")

    def placed(leaf: Leaf) -> list[Affine]:
        statement = program.statement[leaf.statement]
        if statement.label not in formulas and not draft.is_auxiliary(leaf):
            raise NotApplicable(f"{statement.label} has no position", statement.place)
        known = size_names(program) | {name: var(name) for name in statement.iterators}
        if statement.label in formulas:
            return [evaluate(formula, known) for formula in formulas[statement.label]]
        # An auxiliary statement goes with the first whose iterators it has.
        for borrowed in formulas.values():
            with suppress(NotApplicable):
                return [evaluate(formula, known) for formula in borrowed]
        return [Affine()] * len(borrowed)

    main = max(sites[0].loop.leaves, key=lambda leaf: len(leaf.positions))
    iterators = program.statement[main.statement].iterators
    stems = ([name for name in iterators if name in at.names] or ["time"] for at in placed(main))
    names = tuple(draft.fresh(f"{stem[-1]}_block") for stem in stems)

    def wrapped(site: Site) -> Loop:
        headers = [Loop(name, (), site.loop.place) for name in names]
        return nested(headers, repositioned((site.loop,), site.depth, 0, placed))

    return Proposal(draft.rewritten(sites, wrapped), names)


@step
def specialize(draft: Draft, node: str, condition: str) -> Proposal:
    """Make two copies of a node: one for where a condition on the loops around it holds.

    for i in range(n):              for i in range(n):
        for j in range(n):    ->        for j in range(n):
            S(i, j)                         if i == j: S(i, j)
                                            else: S(i, j)
    """
    parameters, formulas = parse_formula(condition)
    if parameters is not None or len(formulas) != 1 or not isinstance(formulas[0], ast.Compare):
        raise NotApplicable('`condition` is a comparison, such as "i == j"')
    changes = []
    for address, found in draft.nodes(node):
        holds = _on_outer_loops(draft, address, formulas[0])
        copies = (running_only(draft.program, found, where) for where in (holds, ~holds))
        changes.append((address, sum(copies, ())))
    return Proposal(replaced(draft.program, changes))


def _on_outer_loops(draft: Draft, address: Address, test: ast.Compare) -> Condition:
    known = size_names(draft.program)
    for depth, loop in enumerate(loops_along(draft.program.body, address[:-1])):
        if not loop.is_grouping:
            known[loop.variable] = var(outer_name(depth)) * (-1 if loop.descending else 1)
    if any(type(op) not in _COMPARISONS for op in test.ops):
        raise NotApplicable("`condition` compares with ==, <, <=, > or >=")
    values = [evaluate(part, known) for part in (test.left, *test.comparators)]
    return all_of(
        _COMPARISONS[type(op)](left, right)
        for op, left, right in zip(test.ops, values, values[1:], strict=False)
    )
