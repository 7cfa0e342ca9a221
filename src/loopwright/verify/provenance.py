"""Where the new program's values come from, in terms of the old program's instances."""

from loopwright.ir.expr import Access, Call
from loopwright.ir.statement import Statement, identity
from loopwright.poly import relations
from loopwright.poly.flow import Initial, Reader, Sources, add_source
from loopwright.verify.fragments import Fragments
from loopwright.verify.speculation import is_copy, is_static
from loopwright.verify.violations import Defect, Flaw

_LONGEST_CHAIN_OF_COPIES = 8


class Provenance:
    """Sees through the statements that a step adds: copies, and in a group the ones that start a
    partial result and combine it. Any other new statement stays a source, and so matches none."""

    def __init__(self, fragments: Fragments) -> None:
        self._old, self._new = fragments.old, fragments.new
        self._origin = fragments.correspondence.origin
        self._group = fragments.group

    def of(self, array: str, reader: Reader) -> Sources:
        return self._followed(self._new.sources(array, reader), 0, combine=True)

    def _followed(self, sources: Sources, steps: int, combine: bool) -> Sources:
        if steps > _LONGEST_CHAIN_OF_COPIES:
            raise Defect(Flaw.LONG_COPY_CHAIN)
        found: Sources = {}
        for source, reads in sources.items():
            if isinstance(source, Initial):
                add_source(found, source, reads)
                continue
            writer = self._new.statements[source]
            if (origin := self._origin(source)) is not None:
                add_source(
                    found, origin.statement, relations.retargeted(reads, writer, origin.instance)
                )
            elif is_copy(writer) or (combine and self._combines(writer)):
                for earlier, link in self._behind(writer, steps, combine).items():
                    add_source(found, earlier, reads.apply_range(link))
            else:
                add_source(found, source, reads)
        return found

    def _behind(self, writer: Statement, steps: int, combine: bool) -> Sources:
        """What a copy passes on, or the updates that a combining statement adds."""
        if is_copy(writer):
            return self._operand(writer, steps, combine)
        terms = self._terms(writer, steps)
        others = [s for s in self._new.statements.values() if self._combines(s) and s != writer]
        added_elsewhere = [self._terms(other, steps) for other in others]
        for source, link in terms.items():
            term = None if isinstance(source, Initial) else self._old.statements.get(source)
            once = link.is_injective() and all(
                source not in other or other[source].range().is_disjoint(link.range())
                for other in added_elsewhere
            )
            if term is None or not self._old.grouped(term) or not once:
                raise Defect(Flaw.MISCOUNTED_TERM, writer)
        return terms

    def _operand(self, writer: Statement, steps: int, combine: bool) -> Sources:
        read = writer.references[-2]
        sources = self._new.sources(read.access.array, Reader(writer.name, read.path))
        return self._followed(sources, steps + 1, combine)

    def _terms(self, combining: Statement, steps: int) -> Sources:
        return {
            source: link
            for source, link in self._operand(combining, steps, combine=False).items()
            if isinstance(source, Initial) or not self._starts(self._new.statements.get(source))
        }

    def _starts(self, statement: Statement | None) -> bool:
        """Whether it is a new statement that sets a cell to the group's identity."""
        if statement is None or self._origin(statement.name) or self._group is None:
            return False
        start = identity(self._group[0], statement.target.dtype)
        return is_static(statement) and statement.value == start

    def _combines(self, statement: Statement) -> bool:
        """Whether it is a new statement `x = x op y`, for the group's operator."""
        match statement.value:
            case Call(op, (old, Access())) if self._group and op == self._group[0]:
                is_new = self._origin(statement.name) is None and is_static(statement)
                return is_new and old == statement.target and self._new.grouped(statement)
        return False
