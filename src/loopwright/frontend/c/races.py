"""What a region's program shows of the user's OpenMP: its races, and who has threads."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, product
from typing import NamedTuple

from loopwright.frontend.c.teamwork import Directed, Store, Teamwork, Turn
from loopwright.ir.affine import Affine, var
from loopwright.ir.code import Code, For, items
from loopwright.ir.errors import Blocker, Place, UnprovenSchedule, bindings
from loopwright.ir.expr import Access, Const
from loopwright.ir.program import Program
from loopwright.ir.region import SharedWork
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.tree import loops, placed_leaves
from loopwright.ir.types import i64
from loopwright.poly.budget import query
from loopwright.poly.counterexamples import smallest_point, with_cell
from loopwright.poly.flow import receives_value
from loopwright.poly.order import Pairs, Placed, relation, relative_order
from loopwright.poly.points import Point
from loopwright.poly.sharing import carried_conflicts, sharing
from loopwright.poly.usage import Usage, access_relation, cells


class DataRace(NamedTuple):
    """`share` is the construct that has both accesses, if one does."""

    blocker: Blocker
    share: Directed | None
    # It is on a variable that each iteration sets before it reads it, as on an inner iterator.
    lacks_private: bool = False

    @property
    def warning(self) -> Blocker:
        cause = "the original lacks a `private` clause, and " * self.lacks_private
        return Blocker(self.blocker.place, cause + self.blocker.reason)


def shared_work(program: Program, work: Teamwork) -> Iterator[SharedWork]:
    shares: dict[Directed, list[tuple[Statement, Turn]]] = defaultdict(list)
    for each in program.statements:
        for turn in work.turns.get(Store(each.place, each.target.array), ()):
            if turn.share and turn.share.construct.name not in ("single", "master"):
                shares[turn.share].append((each, turn))
    for share, inside in shares.items():
        depth = max(len(each.iterators) for each, _ in inside)
        names = frozenset(each.name for each, _ in inside if 0 < len(each.iterators) == depth)
        locks = any(turn.is_exclusive for _, turn in inside)
        yield SharedWork(share.place, names, _is_parallel(program, share.loop), locks)


def _is_parallel(program: Program, place: Place | None) -> bool:
    with suppress(UnprovenSchedule):
        own = (address for address, loop in loops(program.body) if loop.place == place)
        return not any(sharing(program, address, "strict").races for address in own)
    return False


def left_over(program: Program, work: Teamwork) -> Iterator[Blocker]:
    """The private arrays from which an iteration may read what it has not written itself."""
    for (name, place), blocker in work.scratch.items():
        for address, loop in loops(program.body) if name in program.array else ():
            if loop.place == place and receives_value(program, loop.body, len(address), name):
                yield blocker


def may_race(share: Program, common: frozenset[str]) -> bool:
    """Whether `first_race` could find one in the loop of which this is a share."""
    outermost = [address for address, _ in loops(share.body) if len(address) == 1]
    with suppress(UnprovenSchedule):
        conflicts = (
            carried_conflicts(share, at, name, None) for at in outermost for name in common
        )
        return not common <= share.written or any(conflicts)
    return True


def first_race(program: Program, code: Code, work: Teamwork) -> DataRace | None:
    """Two accesses to one cell, whatever the data, which nothing orders in a large enough team.

    `code` is what the program was made from. A missing `private` counts only if there is no other.
    """
    phases: dict[object, dict[object, list[_Visit]]] = defaultdict(lambda: defaultdict(list))
    for each in () if work.has_signals or not work.turns else _visits(program, code, work):
        (address, leaf), array = each.placed, each.reference.access.array
        # These differ only in their cells, so one question settles all their pairs.
        kind = each.turn.share, each.turn.is_exclusive, each.is_combined, each.thread
        phases[each.turn.phase, array][kind, address[:-1], leaf.positions].append(each)
    slight = None
    for groups in phases.values():
        for first, second in combinations_with_replacement(groups.values(), 2):
            with suppress(UnprovenSchedule):
                race = _race_between(first, second, program)
                if race and not race.lacks_private:
                    return race
                slight = slight or race
    return slight


@dataclass(frozen=True)
class _Visit:
    """One reference of a statement. Instances that differ in `thread` may be in different ones."""

    statement: Statement
    reference: Reference
    placed: Placed
    turn: Turn
    thread: Affine | None
    # How many loops are round its share.
    depth: int | None

    @property
    def is_combined(self) -> bool:
        return self.reference.access.array in self.turn.combined

    def told(self, cell: str, at: tuple[int, ...]) -> str:
        share, names = self.turn.share, self.statement.iterators
        action = (
            f"line {self.statement.place.line} {'writes' if self.reference.writes else 'reads'}"
        )
        where = f" at {bindings(dict(zip(names, at, strict=True)))}" if at else ""
        who = " in every thread" if share is None else "" if share.loop else f" in {share}"
        return f"{action} {cell}{where}{who}"


def _visits(program: Program, code: Code, work: Teamwork) -> Iterator[_Visit]:
    headers = {each.place: each for each in items(code) if isinstance(each, For)}
    placed = {leaf.statement: (address, leaf) for address, leaf in placed_leaves(program.body)}
    certain = [each for each in program.statements if each.guard is None]
    for statement in (*certain, *_eliminated(program, certain, work)):
        match work.turns.get(Store(statement.place, statement.target.array)):
            case [turn] if (found := _thread(turn.share, statement, headers, program)) is not None:
                for each in statement.references:
                    if each.exact and each.access.array in turn.shared:
                        yield _Visit(statement, each, placed[statement.name], turn, *found)


def _eliminated(program: Program, certain: list[Statement], work: Teamwork) -> Iterator[Statement]:
    """An inner iterator that the threads share has no statement. It is stored to wherever a
    statement that follows it runs."""
    by_store = {Store(each.place, each.target.array): each for each in certain}
    for store, followers in work.followers.items():
        turns = [(each.phase, each.share) for each in work.turns.get(store, ())]
        for other in followers if store.array not in program.written else ():
            if (
                other in by_store
                and [(t.phase, t.share) for t in work.turns.get(other, ())] == turns
            ):
                target, value = Access(store.array, i64), Const(0, i64)
                yield replace(
                    by_store[other], target=target, value=value, place=store.place, if_changed=False
                )
                break


def _thread(
    share: Directed | None, statement: Statement, headers: dict[Place, For], program: Program
) -> tuple[Affine | None, int | None] | None:
    """The number of the thread in a team that has one for each chunk, and the share's depth."""
    if share is None or share.loop is None:
        return Affine() if share and "master" in share.construct else None, None
    loop = headers.get(share.loop)
    known = {*statement.iterators, *(size.name for size in program.sizes)}
    if not (loop and share.chunk and loop.start.names | {loop.iterator} <= known):
        return None
    travelled = (var(loop.iterator) - loop.start) * (1 if loop.step > 0 else -1)
    return travelled // (abs(loop.step) * share.chunk), statement.iterators.index(loop.iterator)


def _race_between(firsts: list[_Visit], seconds: list[_Visit], program: Program) -> DataRace | None:
    if not any(relation(each) for each in _unordered(firsts, seconds)):
        return None
    for first, second in product(firsts, seconds):
        for pairs in _unordered([first], [second]):
            if (point := _smallest(pairs, program.frame)) and point.real:
                return _race(first, second, point, program)
    return None


def _unordered(firsts: list[_Visit], seconds: list[_Visit]) -> list[Pairs]:
    """The conflicts between two groups that may be in different threads at once."""
    first, second = firsts[0], seconds[0]
    one, other = first.turn, second.turn
    is_one_share = one.share is other.share is not None
    is_ordered = (one.is_exclusive and other.is_exclusive) or (is_one_share and first.depth is None)
    if is_ordered or (first.is_combined and second.is_combined):
        return []
    usages = (
        Usage(tuple(dict.fromkeys(access_relation(e.statement, e.reference) for e in visits)))
        for visits in (firsts, seconds)
    )
    levels = relative_order(first.placed, second.placed).levels
    pairs = Pairs(next(usages), next(usages)).tied(levels[: first.depth if is_one_share else None])
    if not (pairs.first.writes or pairs.second.writes):
        return []
    if first.thread is None or second.thread is None:
        return [pairs]
    if one.share and other.share and one.share.chunk != other.share.chunk:
        return []
    return [pairs.where((first.thread, second.thread), each) for each in ("<", ">")]


@query
def _smallest(pairs: Pairs, frame: Program) -> Point | None:
    if (found := relation(pairs)) is None:
        return None
    touched = (cells(each.accesses[0]) for each in (pairs.first, pairs.second))
    return smallest_point(with_cell(found, *touched), frame)


def _race(first: _Visit, second: _Visit, point: Point, program: Program) -> DataRace:
    middle = len(first.statement.iterators)
    end = middle + len(second.statement.iterators)
    at, array = point.coordinates, first.reference.access.array
    cell = array + "".join(f"[{each}]" for each in at[end:])
    named = first.statement.names | second.statement.names
    sizes = bindings({e.spelled: point.sizes[e.name] for e in program.sizes if e.name in named})
    ends = first.told(cell, at[:middle]), second.told(cell, at[middle:end])
    accesses = ", and ".join(dict.fromkeys(ends))
    reason = f"its threads race{f' with {sizes}' if sizes else ''}: {accesses}"
    share = first.turn.share if first.turn.share is second.turn.share else None
    return DataRace(Blocker(first.statement.place, reason), share, _is_own(array, share, program))


def _is_own(name: str, share: Directed | None, program: Program) -> bool:
    if share is None or share.loop is None:
        return False
    if name not in program.written:
        return True
    own = ((address, loop) for address, loop in loops(program.body) if loop.place == share.loop)
    return not program.array[name].shape and not any(
        receives_value(program, loop.body, len(address), name) for address, loop in own
    )
