"""Whether every team of threads computes what a team of one does.

In a `parallel` construct each thread runs all the code, but for its *shares*: the iterations of a
`for`, and the blocks of `single`, `master` and `section`. One thread can stand for all of them if

- outside the shares it writes only private variables, so that all threads hold the same values;
- what a share leaves in a private variable is never read, since only one thread has it;
- `critical` and `atomic` tell a thread nothing, and guard only what no other team can reach.

Races aside, the order of the text is then one in which the threads could have run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from loopwright.frontend.c.lifetime import Lifetimes
from loopwright.frontend.c.openmp import Construct
from loopwright.frontend.c.sharing import with_live_after
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.code import Assign, Block, Code, While, bodies, expressions, items, map_bodies
from loopwright.ir.errors import Blocker, Place
from loopwright.ir.expr import arrays_read
from loopwright.ir.region import Subscript
from loopwright.normalise.induction import closing_step
from loopwright.normalise.liveness import live_before


@dataclass(frozen=True, eq=False)
class Directed:
    """A construct that has been read. Its code is a `Block`."""

    construct: Construct
    place: Place
    # Variables that are younger were declared in it.
    age: int
    private: tuple[Variable, ...] = ()
    # Its threads write copies, and one value comes of those: by `reduction`, say.
    combined: tuple[Variable, ...] = ()
    # Every thread gets their values, by `copyprivate`.
    broadcast: tuple[Variable, ...] = ()
    # Where its `for` is, and how many iterations in a row go to one thread, if that is known.
    loop: Place | None = None
    chunk: int | None = 1

    def __str__(self) -> str:
        return f"`#pragma omp {self.construct.name}`"

    def declares(self, variable: Variable) -> bool:
        return variable.is_own and not variable.original and variable.age > self.age

    def owns(self, storage: Storage) -> bool:
        """The integers that stand for a moving pointer have its age."""
        variable = storage.variable
        is_listed = any(each.age == variable.age for each in self.private)
        return Subscript.POINTER not in storage.route and (is_listed or self.declares(variable))


@dataclass(frozen=True)
class Turn:
    """Who runs an assignment, and when. With no `share`, every thread does."""

    # Two that have one phase have no barrier between them.
    phase: tuple[Directed | None, int]
    share: Directed | None
    # One thread at a time is in it.
    is_exclusive: bool
    # The storages that it names and that threads share, and those that its share combines.
    shared: frozenset[str]
    combined: frozenset[str]


class Store(NamedTuple):
    """What is left of an assignment's identity in a program."""

    place: Place
    array: str


@dataclass(frozen=True)
class _Inside:
    # The constructs round an item, from the team's on.
    constructs: tuple[Directed, ...]
    share: Directed | None = None
    exclusive: Directed | None = None
    # Directives belong to an inner team.
    is_nested: bool = False


@dataclass
class Teamwork:
    """`code` is the region's, without the blocks of its constructs."""

    code: Code
    # Why another team could compute something else.
    obstacles: list[Blocker] = field(default_factory=list)
    # Threads may wait for one another by other means than barriers, so no race is certain.
    has_signals: bool = False
    # A helper that is inlined twice gives a store two turns.
    turns: dict[Store, list[Turn]] = field(default_factory=dict)
    # For a store to a shared scalar: the stores that never run without it.
    followers: dict[Store, list[Store]] = field(default_factory=dict)
    # Private arrays, each with a loop whose iterations must read only what they have written.
    scratch: dict[tuple[str, Place], Blocker] = field(default_factory=dict)


def teamwork(
    code: Code,
    directed: Mapping[str, Directed],
    storages: Mapping[str, Storage],
    lifetimes: Lifetimes,
    is_thread_local: Callable[[Variable], bool],
) -> Teamwork:
    """`directed` has the construct of each label that is one's."""
    found = Teamwork(_without_blocks(code, directed))
    if not directed:
        return found
    lives = {item.label: live for item, live in with_live_after(code) if isinstance(item, Block)}
    facts = _Facts(directed, storages, lifetimes, is_thread_local, lives)
    _Team(None, facts, found).check(code)
    for block in (item for item in items(code) if isinstance(item, Block)):
        if (each := directed.get(block.label)) and "parallel" in each.construct:
            _Team(each, facts, found).check((block,))
    return found


def _without_blocks(code: Code, directed: Mapping[str, Directed]) -> Code:
    inside = (map_bodies(item, lambda body: _without_blocks(body, directed)) for item in code)
    return tuple(
        part
        for item in inside
        for part in (item.body if isinstance(item, Block) and item.label in directed else (item,))
    )


class _Facts(NamedTuple):
    directed: Mapping[str, Directed]
    storages: Mapping[str, Storage]
    lifetimes: Lifetimes
    is_thread_local: Callable[[Variable], bool]
    # What is live after each block.
    lives: Mapping[str, frozenset[str]]


class _Team:
    """That of one `parallel` construct, or for None whichever runs the region."""

    def __init__(self, team: Directed | None, facts: _Facts, found: Teamwork) -> None:
        self._team, self._facts, self._found = team, facts, found
        self._storages, self._phase = facts.storages, 0
        # By share, the variables private to the team that it writes.
        self._divergent: dict[Directed, dict[str, Place]] = {}
        self._reads: list[tuple[str, _Inside, Place]] = []

    def check(self, code: Code) -> None:
        self._code(code, _Inside(()))
        written = {name: share for share, names in self._divergent.items() for name in names}
        unguarded = {name for name, inside, _ in self._reads if not inside.exclusive}
        for name, inside, place in self._reads:
            storage, guard = self._storages[name], inside.exclusive
            if name in written and storage.route and not self._is_shares_own(storage, inside):
                blocker = self._left_over(name, written[name], place)
                if inside.share and inside.share.loop:
                    self._found.scratch.setdefault((name, inside.share.loop), blocker)
                else:
                    self._found.obstacles.append(blocker)
            if guard and "critical" in guard.construct and name not in unguarded:
                self._require_unseen(storage, inside, place)

    def _code(self, code: Code, inside: _Inside) -> None:
        for at, item in enumerate(code):
            reads = arrays_read(*expressions(item))
            if isinstance(item, Assign):
                self._assign(item, code[at + 1 :], inside)
                reads = arrays_read(item.value, *item.target.lookups)
            self._reads += ((name, inside, item.place) for name in sorted(reads))
            if isinstance(item, Block) and item.label in self._facts.directed:
                self._construct(item, inside)
                continue
            # Threads may be in different iterations of it, and then a barrier orders nothing.
            repeats = isinstance(item, While) and not inside.share and any(self._within(item.body))
            self._phase += repeats
            for body in bodies(item):
                self._code(body, inside)
            self._phase += repeats

    def _within(self, code: Code) -> Iterator[Directed]:
        labels = (item.label for item in items(code) if isinstance(item, Block))
        return filter(None, map(self._facts.directed.get, labels))

    def _construct(self, block: Block, inside: _Inside) -> None:
        each = self._facts.directed[block.label]
        construct = each.construct
        is_nested = inside.is_nested or ("parallel" in construct and each is not self._team)
        inside = replace(inside, constructs=(*inside.constructs, each), is_nested=is_nested)
        if self._team is None and (is_nested or construct.name == "simd"):
            return
        if self._team is None:
            self._leave(f"{each} speaks to a team of threads from outside", each.place)
        self._found.has_signals |= construct.signals
        if construct.is_exclusive:
            inside = replace(inside, exclusive=each)
        elif construct.is_share and not is_nested:
            inside = replace(inside, share=each)
        self._code(block.body, inside)
        if inside.share is each:
            self._require_nothing_left(each, block)
        self._phase += construct.waits and not is_nested

    def _assign(self, item: Assign, later: Code, inside: _Inside) -> None:
        name, place, share = item.target.array, item.place, inside.share
        storage, guard = self._storages[name], inside.exclusive
        if storage.variable.is_the_blocks or not (share or self._team):
            return
        is_private = any(each.owns(storage) for each in inside.constructs)
        if guard and "ordered" not in guard.construct and not guard.declares(storage.variable):
            if is_private:
                self._found.has_signals = True
                self._leave(f"{guard} tells a thread what the others have done", place)
            self._require_unseen(storage, inside, place)
        if not (share or is_private):
            self._leave(f"every thread writes `{storage.variable.name}`", place)
        elif share and is_private and not self._is_shares_own(storage, inside):
            self._divergent.setdefault(share, {}).setdefault(name, place)
        named = [self._storages[each] for each in arrays_read(item.target, item.value)]
        shared = frozenset(each.name for each in named if self._is_shared(each, inside))
        merged = {v for each in inside.constructs for v in each.combined}
        combined = frozenset(each.name for each in named if each.variable in merged)
        turn = Turn((self._team, self._phase), share, guard is not None, shared, combined)
        if not inside.is_nested:
            self._found.turns.setdefault(Store(place, name), []).append(turn)
        if name in shared and not storage.route:
            stores = (each for each in items(later) if isinstance(each, Assign))
            self._found.followers[Store(place, name)] = [
                Store(each.place, each.target.array) for each in stores
            ]

    def _is_shares_own(self, storage: Storage, inside: _Inside) -> bool:
        """Whether it ends with the share, or with a construct in that."""
        constructs = inside.constructs
        if inside.share is None:
            return False
        return any(each.owns(storage) for each in constructs[constructs.index(inside.share) :])

    def _is_shared(self, storage: Storage, inside: _Inside) -> bool:
        """Whether it surely is. A caller may give each thread a pointer of its own."""
        variable, team = storage.variable, self._team
        if self._facts.is_thread_local(variable) or any(e.owns(storage) for e in inside.constructs):
            return False
        if team is not None:
            return variable not in team.combined
        return self._facts.lifetimes.is_surely_shared(storage)

    def _require_unseen(self, storage: Storage, inside: _Inside, place: Place) -> None:
        is_private = any(each.owns(storage) for each in inside.constructs)
        if not (is_private or self._facts.lifetimes.is_unseen(storage)):
            name = storage.variable.name
            self._leave(f"{inside.exclusive} may guard `{name}` from other threads too", place)

    def _require_nothing_left(self, share: Directed, block: Block) -> None:
        written = self._divergent.get(share, {})
        for name in [n for n in written if self._storages[n].variable in share.broadcast]:
            del written[name]
        needed = set(self._facts.lives[block.label])
        for loop in items(block.body):
            if isinstance(loop, While) and loop.place == share.loop:
                counter = {closing[0].array} if (closing := closing_step(loop.body)) else set()
                needed |= live_before(loop.body, frozenset()) - counter
        for name, place in written.items():
            if name in needed and not self._storages[name].route:
                self._found.obstacles.append(self._left_over(name, share, place))

    def _left_over(self, name: str, share: Directed, place: Place) -> Blocker:
        variable = self._storages[name].variable.name
        return Blocker(place, f"`{variable}` depends on how the threads share {share}")

    def _leave(self, reason: str, place: Place) -> None:
        self._found.obstacles.append(Blocker(place, reason))
