"""Each new statement must compute the same expression of its reads as the old one does.

Walking the two expressions side by side pairs up their reads. Whether those get the same values is
for the dataflow check to say.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.expr import Access, Call, Const, Expr, Holds, Index, Select, operands
from loopwright.ir.statement import Path, Statement
from loopwright.poly import relations
from loopwright.poly.arithmetic import one_to_one, satisfiable
from loopwright.poly.flow import Initial, Reader, Relation
from loopwright.verify.fragments import Fragments
from loopwright.verify.speculation import is_speculatable, may_trap
from loopwright.verify.violations import Defect, Flaw


@dataclass(frozen=True)
class PairedRead:
    """`pairs` takes each instance of the new reader to the old one whose value it must get."""

    old_array: str
    old: Reader
    new_array: str
    new: Reader
    pairs: Relation


class _Mismatch(Defect):
    def __init__(self, statement: Statement) -> None:
        super().__init__(Flaw.OTHER_EXPRESSION, statement)


@dataclass(frozen=True)
class _Match:
    """`pairs` takes instances of `new` to the instances of `old` whose work they do."""

    old: Statement
    new: Statement
    pairs: Relation

    def agree(self, old: Condition | Affine, new: Condition | Affine, lookups: int = 0) -> bool:
        if old == new and not old.names:
            return True
        ends = (self.old.iterators, old), (self.new.iterators, new)
        return relations.agree(self.pairs, *ends, lookups)


class Matcher:
    """Its methods yield the reads that must agree, and raise a Defect at a mismatch."""

    def __init__(self, fragments: Fragments) -> None:
        self._fragments, self._old, self._new = fragments, fragments.old, fragments.new
        self._correspondence = fragments.correspondence

    def paired_reads(self) -> Iterator[PairedRead]:
        for name, statement in self._new.statements.items():
            if (origin := self._correspondence.original(name)) is not None:
                yield from self._statement(origin, statement)
            elif statement.needed != TRUE or not is_speculatable(statement, self._new.program):
                raise Defect(Flaw.UNSAFE_SPECULATION, statement)

    def _statement(self, old: Statement, new: Statement) -> Iterator[PairedRead]:
        if (old is new or old == new) and self._fragments.changed.isdisjoint(new.arrays):
            return
        match = _Match(old, new, self._instances(old, new))
        if _kind(old) != _kind(new) or self._old.grouped(old) != self._new.grouped(new):
            raise _Mismatch(new)
        # In a group, an update that ran twice would count twice.
        if self._new.grouped(new) and not self._runs_once(old):
            raise _Mismatch(new)
        if old.guard is not None and new.guard is not None:
            yield from self._expr(match, old.guard, ("guard",), new.guard, ("guard",))
        yield from self._expr(match, old.value, ("value",), new.value, ("value",))
        yield from self._subscripts(match, old.target, ("target",), new.target, ("target",))
        if any(reference.path == ("kept",) for reference in old.references):
            yield from self._access(match, old.target, ("kept",), new.target, ("kept",))

    def _instances(self, old: Statement, new: Statement) -> Relation:
        """From each instance of `new` to the old one that it stands for."""
        origin = self._correspondence.origin(new.name)
        if origin is None or old.name not in self._old.statements:
            raise _Mismatch(new)
        real = self._old.instances(old)
        pairs = relations.function(new.iterators, origin.instance, self._new.instances(new))
        if new.needed == TRUE and relations.reaches_only(pairs, old.iterators, real):
            return pairs
        # Spare instances stand for nothing, so any read that one of them feeds is a difference.
        if not is_speculatable(new, self._new.program):
            raise _Mismatch(new)
        return relations.reaching(pairs, old.iterators, real)

    def _runs_once(self, old: Statement) -> bool:
        """Whether no two new instances stand for one instance of `old`."""
        images = []
        for name, new in self._new.statements.items():
            if (origin := self._correspondence.origin(name)) and origin.statement == old.name:
                if not one_to_one(origin.instance, new.iterators, new.domain):
                    return False
                images.append(self._correspondence.image(name))
        return not any(satisfiable(one & other) for one, other in combinations(images, 2))

    def _expr(
        self, match: _Match, old: Expr, old_path: Path, new: Expr, new_path: Path
    ) -> Iterator[PairedRead]:
        if old.dtype != new.dtype:
            raise _Mismatch(match.new)
        if isinstance(old, Access) and self._is_dropped(old, new):
            yield from self._inlined(match, old, old_path, new, new_path)
        elif isinstance(old, Access) and isinstance(new, Access):
            yield from self._subscripts(match, old, old_path, new, new_path)
            yield from self._access(match, old, old_path, new, new_path)
        elif isinstance(new, Access):
            yield from self._precomputed(match, old, old_path, new, new_path)
        elif type(old) is type(new) and _same_node(match, old, new):
            for at, (one, other) in enumerate(zip(operands(old), operands(new), strict=True)):
                yield from self._expr(match, one, (*old_path, at), other, (*new_path, at))
        else:
            raise _Mismatch(match.new)

    def _is_dropped(self, old: Access, new: Expr) -> bool:
        """Whether the array is gone, rather than known by a new name."""
        renamed = isinstance(new, Access) and new.array not in self._old.program.array
        return old.array not in self._new.program.array and not renamed

    def _subscripts(
        self, match: _Match, old: Access, old_path: Path, new: Access, new_path: Path
    ) -> Iterator[PairedRead]:
        alike = old.dtype == new.dtype and len(old.lookups) == len(new.lookups)
        if not alike or not match.agree(old.check, new.check, len(old.lookups)):
            raise _Mismatch(match.new)
        for at, (one, other) in enumerate(zip(old.lookups, new.lookups, strict=True)):
            yield from self._expr(match, one, (*old_path, at), other, (*new_path, at))

    def _access(
        self, match: _Match, old: Access, old_path: Path, new: Access, new_path: Path
    ) -> Iterator[PairedRead]:
        readers = Reader(match.old.name, old_path), Reader(match.new.name, new_path)
        if old.array not in self._fragments.changed and (old, readers[0]) == (new, readers[1]):
            return
        # In a group, an update's running value is whatever the others have left.
        running = [
            fragment.grouped(s) and s.update is not None and path in (s.update.old, ("kept",))
            for fragment, s, path in (
                (self._old, match.old, old_path),
                (self._new, match.new, new_path),
            )
        ]
        if any(running) and not all(running):
            raise _Mismatch(match.new)
        if not any(running):
            pairs = relations.extended(match.pairs, len(old.lookups))
            yield PairedRead(old.array, readers[0], new.array, readers[1], pairs)

    def _precomputed(
        self, match: _Match, old: Expr, old_path: Path, new: Access, new_path: Path
    ) -> Iterator[PairedRead]:
        """The reverse of inlining: whichever new statement feeds `new` must compute `old`.

        One instance may serve several old ones. That is sound only where a read has one source.
        """
        if not new.is_static or self._fragments.group:
            raise _Mismatch(match.new)
        for source, reads in self._new.sources(new.array, Reader(match.new.name, new_path)).items():
            if (pairs := reads.reverse().apply_range(match.pairs)).is_empty():
                continue
            if isinstance(source, Initial) or self._correspondence.original(source) is not None:
                raise _Mismatch(match.new)
            writer = self._new.statements[source]
            if isinstance(writer.value, Access):
                raise _Mismatch(match.new)
            inner = _Match(match.old, writer, pairs)
            yield from self._expr(inner, old, old_path, writer.value, ("value",))

    def _inlined(
        self, match: _Match, old: Access, old_path: Path, new: Expr, new_path: Path
    ) -> Iterator[PairedRead]:
        """`new` must be the value of whichever statement fed the read of a dropped array."""
        if not old.is_static or self._fragments.group:
            raise _Mismatch(match.new)
        for source, reads in self._old.sources(old.array, Reader(match.old.name, old_path)).items():
            if isinstance(source, Initial):
                if not self._fragments.is_undefined(source):
                    raise Defect(Flaw.LIVE_ARRAY_DROPPED, array=old.array)
                # The value may be anything, but working it out must not fail.
                if self._may_trap(match.new, match.pairs.apply_range(reads), new):
                    raise Defect(Flaw.UNSAFE_SPECULATION, match.new)
            elif not (pairs := match.pairs.apply_range(reads)).is_empty():
                producer = self._old.statements[source]
                if producer.target.lookups:
                    raise _Mismatch(match.new)
                yield from self._one_arm(_Match(producer, match.new, pairs), new, new_path)

    def _may_trap(self, statement: Statement, starts: Relation, value: Expr) -> bool:
        """Whether `value` may, in the statement's instances that a relation `starts` from."""
        if isinstance(value, Select) and isinstance(value.condition, Holds):
            holds = value.condition.condition
            return any(
                self._may_trap(statement, relations.starting(starts, statement.iterators, at), arm)
                for at, arm in ((holds, value.then), (~holds, value.otherwise))
            )
        return may_trap(value, self._new.program) and not starts.is_empty()

    def _one_arm(self, match: _Match, new: Expr, path: Path) -> Iterator[PairedRead]:
        """Where several statements fed a read, `new` picks among their values by a condition."""
        if isinstance(new, Select) and isinstance(new.condition, Holds):
            for number, holds in ((1, new.condition.condition), (2, ~new.condition.condition)):
                if relations.starts_only(match.pairs, match.new.iterators, holds):
                    try:
                        found = list(self._one_arm(match, operands(new)[number], (*path, number)))
                    except _Mismatch:
                        break
                    yield from found
                    return
        yield from self._stored(match, new, path)

    def _stored(self, match: _Match, new: Expr, path: Path) -> Iterator[PairedRead]:
        """`new` must be what the producer leaves in its target, whether or not its guard holds."""
        old = match.old
        if old.guard is None or old.discards:
            yield from self._expr(match, old.value, ("value",), new, path)
        elif isinstance(new, Select):
            yield from self._expr(match, old.guard, ("guard",), new.condition, (*path, 0))
            yield from self._expr(match, old.value, ("value",), new.then, (*path, 1))
            yield from self._inlined(match, old.target, ("kept",), new.otherwise, (*path, 2))
        else:
            raise _Mismatch(match.new)


def _kind(statement: Statement) -> tuple[bool, ...]:
    return statement.guard is None, statement.discards, statement.is_masked


def _same_node(match: _Match, old: Expr, new: Expr) -> bool:
    """Whether two nodes of one class do the same with their operands."""
    match old, new:
        case Const(), Const():
            return old == new
        case Index(one), Index(other):
            return match.agree(one, other)
        case Holds(first), Holds(second):
            return match.agree(first, second)
        case Call(), Call():
            return old.op == new.op and len(old.args) == len(new.args)
    return True
