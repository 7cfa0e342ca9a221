"""A loop that stands twice, with threads and without, under a test of how much work it has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import var
from loopwright.ir.expr import Access, Expr
from loopwright.prover.output.guards import GuardReader
from loopwright.prover.output.mirrors import with_parts
from loopwright.prover.reading.state import Reached
from loopwright.prover.routine import Action, Concurrency


class _Arm(NamedTuple):
    """What an arm does, told without the names of its locals and the numbers of its statements."""

    actions: list[Hashable]
    concurrency: set[Hashable]
    stale: set[str]
    end: Reached


class TwinReader(GuardReader):
    """If both arms have the same actions, the test does not matter, and the one arm that may do
    more at once stands for both. What either demands is kept."""

    def _statement(self, node: Node) -> None:
        is_twins = isinstance(node, c_ast.If) and node.iffalse and not self.is_at_top
        if is_twins and _has_team(node.iftrue) and self._is_inexact(node.cond):
            self._twins(node)
        else:
            super()._statement(node)

    def _twins(self, node: Node) -> None:
        self.value(node.cond)
        routine, start, (actions, _, loops, *_) = self.routine, self.here(), self.mark()
        alone = self._arm(node.iffalse, is_kept=False)
        del routine.actions[actions:], routine.concurrency[loops:]
        self.resume(start)
        shared, self.place = self._arm(node.iftrue, is_kept=True), node.coord
        stays = all(
            (e.end.where, e.end.guard) == (start.where, start.guard) for e in (alone, shared)
        )
        is_covered = alone.concurrency <= shared.concurrency and alone.stale <= shared.stale
        if not (stays and is_covered and alone.actions == shared.actions):
            raise self.refusal("the loop with threads and the one without may not do the same")
        holders = shared.end.known.keys() & alone.end.known.keys()
        if any(shared.end.known[each] is not alone.end.known[each] for each in holders):
            raise self.refusal("a variable that outlasts a loop which stands twice")

    def _arm(self, node: Node, *, is_kept: bool) -> _Arm:
        routine, (first, _, loops, *_) = self.routine, self.mark()
        outer = set(routine.arrays)
        self.run(node)
        actions = routine.actions[first:]
        made = [e for e in routine.arrays if e not in outer and not routine.outlives(e)]
        if is_kept:
            actions = _without_arguments(actions, made, self.iterators)
        used = {name for each in actions for name in each.statement.arrays} - self.static_arrays
        names = {name: f"#{at}" for at, name in enumerate(e for e in made if e in used)}
        numbers = sorted({number for each in actions for number in each.address})
        return _Arm(
            [
                *(replace(routine.arrays[name], name=own) for name, own in names.items()),
                *(_anonymous(each, names, numbers) for each in actions),
            ],
            {_marks(each, actions) for each in routine.concurrency[loops:]},
            {names[name] for name in routine.stale & names.keys()},
            self.here(),
        )


def _has_team(node: Node) -> bool:
    parts = node.block_items or () if isinstance(node, c_ast.Compound) else ()
    return any(isinstance(e, c_ast.Pragma) and e.string.startswith("omp parallel") for e in parts)


def _without_arguments(
    actions: list[Action], made: Sequence[str], iterators: Sequence[str]
) -> list[Action]:
    """The threads' work is a function, which is passed copies of the scalars that it reads. That
    each copy is made before it is read is proved with the arm that is kept."""
    writers = Counter(each.array for each in actions)
    copies = {
        each.array: value
        for each in actions
        if each.array in made
        and writers[each.array] == 1
        and isinstance(value := each.statement.value, Access)
        and value.array not in writers
        and not value.lookups
        and value.indices == tuple(map(var, iterators[: len(value.indices)]))
    }

    def forwarded(part: Expr) -> Expr:
        return copies.get(part.array, part) if isinstance(part, Access) else part

    return [with_parts(each, forwarded) for each in actions if each.array not in copies]


def _anonymous(action: Action, names: dict[str, str], numbers: list[int]) -> Hashable:
    def renamed(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in names:
            return replace(part, array=names[part.array])
        return part

    statement = with_parts(action, renamed).statement
    return (
        (statement.target, statement.value, statement.guard),
        (statement.iterators, statement.domain, statement.if_changed, statement.discards),
        (tuple(map(numbers.index, action.address)), action.lock, action.unordered),
    )


def _marks(loop: Concurrency, actions: Sequence[Action]) -> Hashable:
    held = tuple(map(loop.holds, actions))
    return loop.kind, loop.levels, loop.reach, loop.reduced, loop.when, held
