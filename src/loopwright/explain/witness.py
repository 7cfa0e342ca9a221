"""From a set of counterexamples to the smallest one, and to a refusal that shows it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from loopwright.explain.control import as_written, control_change, is_control, with_plain_subscripts
from loopwright.ir.affine import TRUE, Condition, all_of, var
from loopwright.ir.errors import (
    IllegalSchedule,
    Instance,
    Place,
    ScheduleError,
    UnprovenSchedule,
    Witness,
    bindings,
)
from loopwright.ir.expr import Access, walk
from loopwright.ir.printer import format_expr
from loopwright.ir.program import Program
from loopwright.ir.statement import Reference, Statement
from loopwright.ir.types import FpMode
from loopwright.poly import relations
from loopwright.poly.budget import query
from loopwright.poly.convert import to_set
from loopwright.poly.counterexamples import chained, joined, meeting_in, smallest_point, with_cell
from loopwright.poly.flow import EXIT, Initial, Relation
from loopwright.poly.footprint import cell_names
from loopwright.poly.order import relation
from loopwright.poly.points import Point
from loopwright.poly.sharing import Conflict
from loopwright.poly.usage import access_relation, cells, looked_up_cells, may_conflict
from loopwright.verify.dataflow import Difference

CHANGES_RESULT = "would change the result"
# Each candidate costs a search, and the first few hold the smallest nearly always.
_MOST_CANDIDATES = 12


@dataclass(frozen=True)
class End:
    """One of the two accesses of a case."""

    statement: Statement
    reference: Reference
    iterators: tuple[int, ...]

    @property
    def target(self) -> "End":
        return replace(self, reference=self.statement.references[-1])

    @property
    def running_value(self) -> "End":
        """The same instance of an update, where it reads its target."""
        reads = filter(self.statement.accumulates, self.statement.references)
        return replace(self, reference=next(reads, self.reference))


@dataclass(frozen=True)
class Counterexample:
    """Two accesses to one cell. It is `exact` if it rests on nothing that the data decide."""

    array: str
    cell: tuple[int, ...]
    sizes: dict[str, int]
    source: End
    sink: End
    exact: bool

    @property
    def is_lone(self) -> bool:
        """Whether it has found only one access to blame."""
        return self.source is self.sink

    @property
    def weight(self) -> tuple[bool, bool, int]:
        numbers = (*self.sizes.values(), *self.source.iterators, *self.sink.iterators)
        return self.is_lone, not self.exact, sum(map(abs, numbers))

    @property
    def place(self) -> Condition:
        """Its sizes and its cell, over `cell_names`."""
        known = self.sizes | dict(zip(cell_names(len(self.cell)), self.cell, strict=True))
        return all_of(var(name).equals(number) for name, number in known.items())


def smallest(cases: Iterable[Counterexample], program: Program) -> Counterexample | None:
    """An exact one is worth waiting for, except among exits, where hardly any is."""
    found: list[Counterexample] = []
    for case in cases:
        found.append(case)
        shown = (each for each in found if each.exact or program.has_controls)
        if len(found) >= _MOST_CANDIDATES and any(not each.is_lone for each in shown):
            break
    return min(found, key=lambda case: case.weight, default=None)


@query
def conflict_case(
    conflicts: tuple[Conflict, ...], program: Program, fp: FpMode | None, at: Condition = TRUE
) -> Counterexample | None:
    """The smallest of some conflicts, among those whose sizes and cell meet `at`."""
    return smallest((case for each in conflicts for case in _cases(each, program, fp, at)), program)


def _cases(
    conflict: Conflict, program: Program, fp: FpMode | None, at: Condition
) -> Iterator[Counterexample]:
    first, second = program.statement[conflict.first], program.statement[conflict.second]
    pairs = relation(conflict.pairs)
    assert pairs is not None
    allowed = to_set(at, cell_names(len(program.array[conflict.array].shape)))
    # A write comes first, so that a true dependence is shown before its echoes.
    for one in reversed(first.references):
        for other in second.references:
            touches = access_relation(first, one, fp), access_relation(second, other, fp)
            if one.access.array == other.access.array == conflict.array and may_conflict(*touches):
                touched = (cells(touch).intersect_range(allowed) for touch in touches)
                if point := smallest_point(with_cell(pairs, *touched), program):
                    source, sink, cell = _cut(point, len(first.iterators), len(second.iterators))
                    ends = End(first, one, source), End(second, other, sink)
                    exact = point.real and one.exact and other.exact
                    yield Counterexample(conflict.array, cell, point.sizes, *ends, exact)


def _cut(point: Point, first: int, second: int) -> tuple[tuple[int, ...], ...]:
    numbers = point.coordinates
    return numbers[:first], numbers[first : first + second], numbers[first + second :]


def difference_case(difference: Difference, program: Program) -> Counterexample | None:
    """The read with the write that fed it, or else with the write that would. Inside a `query`."""
    array, rank = difference.array, len(program.array[difference.array].shape)
    read: tuple[Statement, Reference] | None = None
    touched, width = relations.identity(rank), rank
    if difference.reader != EXIT:
        reader = program.statement[difference.reader.statement]
        read = reader, next(r for r in reader.references if r.path == difference.reader.path)
        touch = access_relation(*read)
        touched, width = looked_up_cells(touch), len(touch.iterators + touch.lookups)
    touched = touched.intersect_domain(difference.reads.domain())
    expected = [] if isinstance(difference.expected, Initial) else [difference.expected]
    for writers, reads in _writers(
        difference, touched, program, len(expected) + (read is not None)
    ):
        if (point := smallest_point(chained(touched, reads), program)) is None:
            continue
        at, cell, written_at = _cut(point, width, rank)
        ends = [] if read is None else [End(*read, at[: len(read[0].iterators)])]
        for name in writers:
            writer = program.statement[name]
            end = End(writer, writer.references[-1], written_at[: len(writer.iterators)])
            written_at = written_at[len(writer.iterators) + len(writer.target.lookups) :]
            # The write that fed the read leads; one that only would feed it follows.
            ends.insert(0 if expected else len(ends), end)
        if not ends:
            raise UnprovenSchedule(f"cells of {array} that it never wrote would be overwritten")
        exact = point.real and all(end.reference.exact for end in ends)
        return Counterexample(array, cell, point.sizes, ends[0], ends[-1], exact)
    return None


def _writers(
    difference: Difference, touched: Relation, program: Program, known: int
) -> Iterator[tuple[list[str], Relation]]:
    """Writes to show, with the relation from the reads to their instances. While fewer than two
    ends are `known`, the other is a write of the same cell that would feed the read instead."""
    expected = [] if isinstance(difference.expected, Initial) else [difference.expected]
    for name, reads in difference.actual.items() if known < 2 else ():
        writer = program.statement.get(name) if isinstance(name, str) else None
        if writer is not None and writer.target.array == difference.array:
            written = looked_up_cells(access_relation(writer, writer.references[-1]))
            instead = meeting_in(touched, written, difference.pairs, reads)
            both = joined(difference.reads, instead) if expected else instead
            yield [*expected, writer.name], both
    yield expected, difference.reads


def refusal(case: Counterexample, source: Program, headline: str, moral: str) -> ScheduleError:
    """`headline` continues a sentence that starts with the step."""
    if is_control(source, case.array):
        return control_refusal(source, case.array, case.sink.statement.place)
    kinds: dict[tuple[bool, bool], Literal["flow", "anti", "output"]]
    kinds = {(True, True): "output", (False, True): "anti"}
    kind = kinds.get((case.source.reference.writes, case.sink.reference.writes), "flow")
    ends = _instance(case.source, source), _instance(case.sink, source)
    witness = Witness(case.array, case.cell, case.sizes, kind, *ends)
    mentioned = _mentioned(case.source) | _mentioned(case.sink)
    sizes = bindings(
        {size.spelled: case.sizes[size.name] for size in source.sizes if size.name in mentioned}
    )
    shown = f"{f' with {sizes},' if sizes else ''}\n{witness}\n"
    place = case.sink.statement.place
    if case.exact:
        return IllegalSchedule(f"{headline}:{shown}{moral}", place, witness)
    return UnprovenSchedule(
        f"{_doubt(case, source)}. It may go wrong so:{shown}{moral}", place, witness
    )


def control_refusal(source: Program, control: str, place: Place | None) -> ScheduleError:
    """There is no witness, since no cell of the user's is to blame."""
    return UnprovenSchedule(control_change(source, control), place)


def _doubt(case: Counterexample, source: Program) -> str:
    for end in (each for each in (case.source, case.sink) if not each.reference.exact):
        reference = end.reference
        access, text = reference.access, _spelled(end, source)
        if any(isinstance(part, Access) for lookup in access.lookups for part in walk(lookup)):
            return f"only the data can tell which cell {text} is"
        if access.lookups:
            return f"the subscript of {text} is not affine, so it may be any cell"
        return (
            f"only the data can tell whether {text} is {'written' if reference.writes else 'read'}"
        )
    return "a value that is computed from the sizes or the data decides whether this matters"


def _spelled(end: End, source: Program) -> str:
    alone = replace(end.statement, target=end.reference.access)
    return format_expr(with_plain_subscripts(source, alone).target)


def _mentioned(end: End) -> frozenset[str]:
    return end.statement.domain.names.union(*(at.names for at in end.reference.access.indices))


def _instance(end: End, source: Program) -> Instance:
    statement = end.statement
    shown = source.statement.get(statement.label, statement)
    values = dict(zip(statement.iterators, end.iterators, strict=True))
    return Instance(
        statement.label,
        {name: values[name] for name in shown.iterators},
        "writes" if end.reference.writes else "reads",
        as_written(source, statement),
        statement.place,
        _spelled(end, source),
    )
