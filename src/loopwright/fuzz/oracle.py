"""Verdicts at concrete sizes, by brute force. Each function names a flaw, or returns None."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from loopwright.fuzz.symbolic import DISCARDED, MemoryCell, Run, Touch
from loopwright.fuzz.timeline import Event, Lane
from loopwright.ir.errors import Instance, Witness
from loopwright.ir.selection import selections
from loopwright.ir.tree import loops


class Race(NamedTuple):
    """The accesses to one cell in one run of a concurrent loop, with their iterations."""

    lane: Lane
    cell: MemoryCell
    touches: list[tuple[Hashable, Touch]]

    @property
    def is_reduction(self) -> bool:
        ops = {touch.op for _, touch in self.touches}
        return len(ops) == 1 and None not in ops

    @property
    def is_self_contained(self) -> bool:
        """Whether every iteration writes the cell before it reads it. Padding may read anything."""
        first: dict[Hashable, bool] = {}
        return all(
            first.setdefault(number, writes)
            for number, (event, _, writes, op) in self.touches
            if writes or (op != DISCARDED and event.statement.needed.evaluate(event.values))
        )

    def __str__(self) -> str:
        return f'iterations of "{self.lane.loop}" race on {self.cell}'


def races(run: Run) -> Iterator[Race]:
    """Cells that one iteration of a concurrent loop writes, and another touches."""
    found: dict[tuple[Hashable, MemoryCell], Race] = {}
    for touch in run.trace:
        for lane in touch.event.lanes:
            if (race := found.get(key := (lane.run, touch.cell))) is None:
                race = found[key] = Race(lane, touch.cell, [])
            race.touches.append((lane.iteration, touch))
    for race in found.values():
        is_shared = len({number for number, _ in race.touches}) > 1
        if is_shared and any(touch.writes for _, touch in race.touches):
            yield race


def departure(source: Run, scheduled: Run) -> str | None:
    """How a run fails to do what the source's run does."""
    if scheduled.stray:
        return f"it touches {scheduled.stray}, which is out of bounds"
    if scheduled.trapped:
        return "it fails a bounds check that the source passes"
    arrays = source.program.array
    if source.program.language == "c":
        # Memory may end at any cell that the source does not touch, as after a sentinel.
        touched = {touch.cell for touch in source.trace}
        for cell in (touch.cell for touch in scheduled.trace if touch.cell not in touched):
            is_given = cell.array in arrays and arrays[cell.array].role == "argument"
            if is_given and cell.at and cell.owner is None:
                return f"it touches {cell}, which the source does not"
    for cell in (*source.memory, *scheduled.memory):
        role = arrays[cell.array].role if cell.array in arrays else "local"
        matters = role == "argument" or (role == "result" and cell in source.memory)
        if matters and source.value_of(cell) != scheduled.value_of(cell):
            return f"it leaves another value in {cell}"
        # Storing the value that a cell has undoes what another thread stored meanwhile.
        if role == "argument" and cell not in source.memory:
            return f"it stores to {cell}, which the source leaves alone"
    return next((str(race) for race in races(scheduled) if not _is_excused(race, scheduled)), None)


def _is_selected(race: Race, run: Run) -> bool:
    """Whether the cell belongs to a selection. Only machine code can show how that is split."""
    if race.lane.declared is not None:
        reductions = race.lane.declared.marks.reductions
        return any(each.selection and each.array == race.cell.array for each in reductions)
    program = run.program
    named = ((at, loop) for at, loop in loops(program.body) if loop.name == race.lane.loop)
    return any(race.cell.array in selections(program, loop, len(at) - 1) for at, loop in named)


def _is_excused(race: Race, run: Run) -> bool:
    if _is_selected(race, run):
        return True
    if race.lane.declared is None:
        return race.is_reduction or race.is_self_contained
    # Generated loops have their private arrays already, and must announce their reductions.
    announced = {
        name
        for reduction in race.lane.declared.marks.reductions
        if reduction.array == race.cell.array
        for name in reduction.statements
    }
    return race.is_reduction and all(t.event.statement.name in announced for _, t in race.touches)


def dataflow(run: Run) -> set[Hashable]:
    """Which writes feed each read and each final value. Updates that commute count as a set."""
    history: dict[MemoryCell, tuple[Hashable, str | None, frozenset[Hashable]]] = {}
    facts: set[Hashable] = set()
    for event, cell, writes, op in run.trace:
        state = base, group, updates = history.get(cell, (None, None, frozenset()))
        if writes and op is None:
            history[cell] = event.identity, None, frozenset()
        elif writes:
            base, updates = (base, updates) if group == op else (state, frozenset())
            history[cell] = base, op, updates | {event.identity}
            facts.add((event.identity, cell, base))
        elif op is None:
            facts.add((event.identity, cell, state))
    arrays = run.program.array
    return facts | {item for item in history.items() if arrays[item[0].array].role != "local"}


def is_harmful(before: Run, after: Run) -> bool:
    """Whether a step changes a value, if only one that nothing uses, or brings in a race."""
    if any(not race.is_reduction for race in races(after)):
        return True
    if before.program.statements == after.program.statements:
        return dataflow(before) != dataflow(after)
    computed = {event.identity: value for event, value in before.computed}
    for event, value in after.computed:
        old = before.program.statement.get(event.statement.name)
        old = old or next(map(before.program.statement.get, event.statement.ancestors[-1:]), None)
        if old and computed.get(event._replace(statement=old).identity, value) != value:
            return True
    return departure(before, after) is not None


def is_private(run: Run, array: str) -> bool:
    """Whether values in a local array never enter or leave an iteration of a concurrent loop.

    Arrays are privatised whole, so no value may wait in another of its cells meanwhile.
    """
    writers: dict[MemoryCell, tuple[Lane, ...]] = {}
    for event, cell, writes, _ in run.trace:
        if cell.array == array and writes:
            if event.lanes:
                writers = {each: lanes for each, lanes in writers.items() if lanes}
            writers[cell] = event.lanes
        elif cell.array == array and writers.get(cell) != event.lanes:
            return False
    return run.program.array[array].role == "local"


def falsehood(witness: Witness, before: Run, after: Run) -> str | None:
    """What is untrue of a witness, given the runs at its sizes without the step and with it."""
    kinds = {("writes", "reads"): "flow", ("reads", "writes"): "anti", ("writes",) * 2: "output"}
    if kinds.get((witness.source.action, witness.sink.action)) != witness.kind:
        return f"its two accesses do not make a dependence of the kind {witness.kind}"
    old, new = _ends(witness, before), _ends(witness, after)
    for end, earlier, later in zip((witness.source, witness.sink), old, new, strict=True):
        if not earlier and not later:
            return f"no instance of {end.statement} at {end.iterators} {end.action} {witness.cell}"
    # Where statements change, instances may be gone or recomputed, and have no order to compare.
    if before.program.statements != after.program.statements or is_upset(witness, before, after):
        return None
    if min(old[0]) > max(old[1]):
        return "its sink runs first without the step"
    return "the step keeps the order of its two instances"


def is_upset(witness: Witness, before: Run, after: Run) -> bool:
    """Whether the step reverses the witness's two accesses, or lets them run at once."""
    old, new = _ends(witness, before), _ends(witness, after)
    if any(_may_overlap(one, other) for one in new[0].values() for other in new[1].values()):
        return True
    return all((*old, *new)) and min(old[0]) < max(old[1]) and max(new[0]) > min(new[1])


def _ends(witness: Witness, run: Run) -> list[dict[int, Event]]:
    return [_occurrences(witness, end, run) for end in (witness.source, witness.sink)]


def _occurrences(witness: Witness, end: Instance, run: Run) -> dict[int, Event]:
    """The accesses that fit one end of a witness, by their time."""
    cell, writes = MemoryCell(witness.array, witness.index), end.action == "writes"
    return {
        time: touch.event
        for time, touch in enumerate(run.trace)
        if (touch.cell, touch.writes, touch.event.statement.label) == (cell, writes, end.statement)
        and all(touch.event.values.get(name) == at for name, at in end.iterators.items())
    }


def _may_overlap(one: Event, other: Event) -> bool:
    iterations: dict[Hashable, set[Hashable]] = defaultdict(set)
    for lane in (*one.lanes, *other.lanes):
        iterations[lane.run].add(lane.iteration)
    return any(len(numbers) > 1 for numbers in iterations.values())
