"""Check 6: a subscript that fails its check in the source still fails it.

Dataflow lets a step drop an instance whose value is never used, but that instance may be the one
that raises. No step adds an error: a new statement cannot trap, and one that stands for an
old one has its checks.
"""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir.affine import FALSE, TRUE, Affine, Condition, all_of, any_of, var
from loopwright.ir.control import assuming, tests_in
from loopwright.ir.expr import Access, Call, Const
from loopwright.ir.statement import Reference, Statement, reads_in
from loopwright.ir.types import bool_
from loopwright.poly.arithmetic import implies
from loopwright.poly.flow import Reader
from loopwright.poly.lifetime import Feed, feeding, feeds
from loopwright.poly.points import is_subset
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import changed_statements
from loopwright.verify.violations import Defect, Flaw


def check_exceptions(correspondence: Correspondence) -> None:
    for name in lost_checks(correspondence):
        raise Defect(Flaw.LOST_EXCEPTION, correspondence.old.statement[name])


def lost_checks(correspondence: Correspondence) -> dict[str, Condition]:
    """By statement, the instances that may raise and that the new program does not evaluate."""
    before, after = correspondence.old, correspondence.new
    changed, lost = changed_statements(before, after), {}
    evaluated = _Evaluated(correspondence)
    for old in before.statements:
        if old.name in changed and (failing := _failing(old)) != FALSE:
            kept = evaluated.of(old)
            if not is_subset(failing, kept, old.iterators, before.frame):
                lost[old.name] = failing & ~kept
    return lost


def _failing(statement: Statement) -> Condition:
    """The instances in which some data fail a check."""
    return statement.domain & any_of(
        reference.when & (TRUE if access.lookups else ~access.check)
        for reference in statement.references
        if (access := reference.access).check != TRUE
    )


class _Evaluated:
    """The old instances whose checks the new program runs, given that their dataflow agrees."""

    def __init__(self, correspondence: Correspondence) -> None:
        self._correspondence = correspondence
        self._before, self._after = correspondence.old, correspondence.new
        self._known: dict[str, Condition] = {}

    def of(self, old: Statement) -> Condition:
        if old.name not in self._known:
            # A recurrence vouches for nothing by itself.
            self._known[old.name] = FALSE
            self._known[old.name] = self._repeated(old) | self._inlined(old)
        return self._known[old.name]

    def _repeated(self, old: Statement) -> Condition:
        return any_of(
            self._correspondence.image(name)
            for name in self._after.statement
            if self._correspondence.original(name) is old
        )

    def _inlined(self, old: Statement) -> Condition:
        """Inlining keeps neither the check of a target nor the guard of a discarded one."""
        target = old.target
        if target.array in self._after.array or target.check != TRUE:
            return FALSE
        return any_of(
            feeding(self._before, reader, read, self.of(reader)).get(old.name, FALSE) & sure
            for reader in self._before.statements
            for read in reader.references
            if read.access.array == target.array and not read.writes
            if (sure := self._reading(old, reader, read)) != FALSE
        )

    def _reading(self, old: Statement, reader: Statement, read: Reference) -> Condition:
        """The instances of `old` for which the read is sure to happen, if they feed it."""
        if (read.exact and not old.discards) or self._is_alongside(old, reader, read):
            return TRUE
        return any_of(self.of(mark) for mark in self._marks(old, reader, read))

    def _is_alongside(self, old: Statement, reader: Statement, read: Reference) -> bool:
        """Whether the read happens whenever `old` stores, as when both stand under one `if`."""
        if old.guard is None or not self._under_one_test(old, reader):
            return False
        certain = {("value", *each.path) for each in reads_in(reader.value) if each.exact}
        own = tuple(map(var, old.iterators))
        return (read.path in certain and not reader.discards) and all(
            implies(feed.where, all_of(map(Affine.equals, feed.instance, own)))
            for feed in self._sources(reader, read)
            if feed.writer == old.name
        )

    def _marks(self, old: Statement, reader: Statement, read: Reference) -> Iterator[Statement]:
        """Statements that, whenever `old` stores, set the flag under which the read happens."""
        flag, *_ = tests_in(reader.guard) or (None,)
        if not isinstance(flag, Access) or flag.lookups or reader.discards:
            return
        *reads, _ = assuming(reader, 1).references
        if not any(e.exact and e.when == TRUE and e.access == read.access for e in reads):
            return
        fed = [each for each in self._sources(reader, read) if each.writer == old.name]
        for feed in self._sources(reader, reader.references[0]):
            mark = self._before.statement[feed.writer]
            in_step = fed == [replace(feed, writer=old.name)]
            if in_step and _sets_flag(mark) and self._under_one_test(old, mark):
                yield mark

    def _under_one_test(self, one: Statement, other: Statement) -> bool:
        """Whether their guards have one outcome in instances with equal iterators."""
        tested = (each for each in one.references if each.path[0] == "guard")
        return (one.guard, one.iterators) == (other.guard, other.iterators) and all(
            not each.access.lookups and self._sources(one, each) == self._sources(other, each)
            for each in tested
            if each.access.array in self._before.written
        )

    def _sources(self, statement: Statement, read: Reference) -> tuple[Feed, ...]:
        return feeds(self._before, read.access.array, Reader(statement.name, read.path))


def _sets_flag(statement: Statement) -> bool:
    match statement.value:
        case Const(True) | Call("add" | "max" | "bitor", (_, Const(True))):
            return statement.target.dtype == bool_ and not statement.target.lookups
    return False
