"""A guess at what one of our outputs does, without its packed and cached copies.

A reduction that is both reordered and carried through a cache is too much for one proof. With this
routine between the two, one proof sees only the order, and the other only the copies.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from loopwright.ir.affine import Condition
from loopwright.ir.expr import Access, Const, Expr, rewrite, walk
from loopwright.ir.statement import Statement
from loopwright.ir.tree import shared_depth
from loopwright.poly.convert import from_set, to_map
from loopwright.poly.spaces import Relation, as_affine, tied, union
from loopwright.prover.check.doubts import instances
from loopwright.prover.check.flows import Flows, Term
from loopwright.prover.routine import Action, Routine

_COPY = re.compile(r"\w+_(pack|cache|held)\w*#\d+")


def unbuffered(flows: Flows) -> Routine | None:
    routine, actions = flows.routine, []
    for action in routine.actions:
        statement = action.statement
        is_filled = _is_copy(statement.target) and statement.update is None
        if is_filled or _is_copy(statement.value):
            continue
        origins: dict[Expr, Expr] = {}
        for part in dict.fromkeys(filter(_is_copy, walk(statement.value))):
            assert isinstance(part, Access)
            if (found := _origin(flows, action, part)) is None:
                return None
            origins[part] = found[0]
            statement = replace(statement, domain=statement.domain & found[1])
        statement = statement.rewritten(_replacing(origins))
        actions.append(replace(action, statement=statement))
    if len(actions) == len(routine.actions):
        return None
    return replace(routine, actions=actions, concurrency=[], demands=[])


def _is_copy(expr: Expr) -> bool:
    return isinstance(expr, Access) and _COPY.fullmatch(expr.array) is not None


def _origin(flows: Flows, action: Action, read: Access) -> tuple[Expr, Condition] | None:
    """What a cell is a copy of, and the instances that are not spare."""
    names, writers = action.statement.iterators, flows.routine.writers.get(read.array, ())
    op = next((each.statement.update.op for each in writers if each.statement.update), None)
    fills: list[tuple[Statement, Relation]] = []
    for source, link in flows.feeders(Term(action, (repr(read),), read, names), op)[0]:
        if source is not None and source.action is not None and not isinstance(source.expr, Const):
            # What an earlier tile has left there is not meant.
            link = tied(link, shared_depth(action.address, source.action.address))
            fills += [(source.action.statement, link)] * (not link.is_empty())
    if not fills:
        return None
    reads = [[e for e in walk(fill.value) if isinstance(e, Access)] for fill, _ in fills]
    cells: dict[Expr, Expr] = {}
    for alike in zip(*reads, strict=False):
        pairs = zip(fills, alike, strict=True)
        reached = (link.apply_range(to_map(e.indices, fill.iterators)) for (fill, link), e in pairs)
        if (indices := as_affine(union(reached), names)) is None:
            return None
        cells[alike[0]] = replace(alike[0], indices=indices)
    needed = union(link.domain().identity() for _, link in fills).domain().coalesce()
    value = rewrite(fills[0][0].value, _replacing(cells))
    return value, from_set(needed.gist(instances(action)), names)


def _replacing(parts: dict[Expr, Expr]) -> Callable[[Expr], Expr]:
    return lambda part: parts.get(part, part)
