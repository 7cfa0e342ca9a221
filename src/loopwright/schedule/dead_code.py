"""Dropping a local's producers. What is left of them raises the errors that would be lost."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import replace
from functools import cache

from loopwright.ir.affine import FALSE, Condition
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Purpose
from loopwright.ir.tree import Body, Leaf, Loop, Node, leaves_of, map_leaves
from loopwright.poly.arithmetic import exists, implies, simplify
from loopwright.poly.lifetime import feeding
from loopwright.schedule.draft import Draft
from loopwright.schedule.registry import Proposal, Value
from loopwright.schedule.storage import declared, redirected
from loopwright.verify.correspondence import inherited
from loopwright.verify.exceptions import lost_checks


def dropping(
    draft: Draft,
    program: Program,
    statements: Set[str],
    local: Array,
    arrays: Set[str],
    result: Value = None,
) -> Proposal:
    """`program` without `statements`, which compute `local`, and those `arrays` that fall idle.

    An instance that may fail a check which is made nowhere else still runs, into a local that
    nothing else reads. It runs last if it can, where it stands between no two other loops.
    """
    rest = without(program, statements, arrays)
    if not (lost := lost_checks(inherited(draft.program, rest))):
        return Proposal(rest, result)
    unused = replace(local, name=draft.fresh(f"{local.name}_unused"))
    checks = {
        name: replace(
            redirected(
                program.statement[name].auxiliary(Purpose.CHECK), local.name, unused.name, tuple
            ),
            domain=domain,
        )
        for name, domain in _with_operands(draft.program, lost, statements).items()
    }
    left = {each.name: each for each in checks.values()}

    def checking(leaf: Leaf) -> Leaf:
        check = checks.get(leaf.statement)
        return leaf if check is None else replace(leaf, statement=check.name)

    body = map_leaves(program.body, checking)
    program = replace(program, statements=(*program.statements, *left.values()), body=body)
    program = without(declared(program, unused), statements, {*arrays, unused.name})
    renamed = cache(lambda name: draft.derived(name, "checks"))

    def apart(node: Node) -> Node:
        """The loops that hold nothing else lose their marks, and the names that scripts know."""
        if isinstance(node, Leaf):
            return node
        body = tuple(map(apart, node.body))
        if any(leaf.statement not in left for leaf in node.leaves):
            return replace(node, body=body)
        return Loop(renamed(node.name), body, node.place, node.descending)

    last = _only(program.body, left)
    in_place = Proposal(replace(program, body=tuple(map(apart, program.body))), result)
    return Proposal(replace(program, body=(*rest.body, *map(apart, last))), result, in_place)


def _only(body: Body, statements: Iterable[str]) -> Body:
    names = set(statements)
    return map_leaves(body, lambda leaf: leaf if leaf.statement in names else None)


def without(program: Program, statements: Set[str], arrays: Set[str]) -> Program:
    """A statement that never runs may have lost its leaves, and then goes too."""
    running = {leaf.statement for leaf in leaves_of(program.body)} - statements
    kept = {each.name: each for each in program.statements if each.name in running}
    unused = set(arrays).difference(*(each.arrays for each in kept.values()))
    return replace(
        program,
        arrays=tuple(each for each in program.arrays if each.name not in unused),
        statements=tuple(kept.values()),
        body=_only(program.body, kept),
    )


def _with_operands(
    program: Program, instances: dict[str, Condition], among: Set[str]
) -> dict[str, Condition]:
    """`instances`, and at least those of the statements `among` whose values they depend on."""
    written = {program.statement[name].target.array for name in among}
    found, pending, rounds = dict(instances), list(instances), Counter[str]()
    while pending:
        reader = program.statement[pending.pop()]
        for read in reader.references:
            if read.writes or read.access.array not in written:
                continue
            for name, fed in feeding(program, reader, read, found[reader.name]).items():
                if name in among and not implies(fed, known := found.get(name, FALSE)):
                    # A recurrence would grow for ever, so each round takes one more loop whole.
                    writer = program.statement[name]
                    whole = writer.iterators[::-1][: rounds[name]]
                    found[name] = writer.domain & exists(whole, known | fed)
                    rounds[name] += 1
                    pending.append(name)
    return {name: simplify(where) for name, where in found.items()}
