"""Check 2: two programs compute the same values.

Each statement of the new program is a copy, or stands for a statement of the old one. If each of
its reads is fed by the same write as there, following copies, then by induction on the new order it
computes the same value. The cells that outlive the programs count as reads at the exit.

In a *group*, updates with one operator have no order, and a cell's value is its last plain write
together with the set of updates since.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from loopwright.ir.program import Program
from loopwright.ir.tree import leaves_of
from loopwright.poly import relations
from loopwright.poly.flow import EXIT, Initial, Reader, Relation, Sources
from loopwright.poly.sharing import may_cross
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.fragments import Fragments, Group
from loopwright.verify.matching import Matcher, PairedRead
from loopwright.verify.provenance import Provenance
from loopwright.verify.span import Span
from loopwright.verify.violations import Defect, Flaw


@dataclass(frozen=True)
class Difference:
    """Reads of the old program that would get another value.

    `reads` relates the reading instances to `expected`, their source in the old program.
    `pairs` relates the new program's reading instances to them, and `actual` gives their sources.
    """

    array: str
    reader: Reader
    expected: str | Initial
    reads: Relation
    pairs: Relation
    actual: Sources


class Comparison:
    """Compares two programs within a span, on one `array` or else on all.

    Short of the whole program, this is a sufficient test only: it asks that for each iteration of
    the loops around it, the span turns the same memory into the same memory.
    """

    def __init__(
        self, correspondence: Correspondence, span: Span, group: Group, array: str | None
    ) -> None:
        before = correspondence.old
        self._fragments = Fragments(correspondence, span, group, None if array is None else {array})
        self._provenance = Provenance(self._fragments)
        inside = set(leaves_of(span.old))
        outside = (leaf for leaf in leaves_of(before.body) if leaf not in inside)
        shared = {name for leaf in outside for name in before.statement[leaf.statement].arrays}
        self._live_out = shared | {each.name for each in before.arrays if each.role != "local"}
        self._live_out -= {
            e for e in self._fragments.changed & shared if _is_reused(before, span, e)
        }

    def differences(self) -> Iterator[Difference]:
        old, new = self._fragments.old, self._fragments.new
        for read in Matcher(self._fragments).paired_reads():
            yield from self._compared(read)
        for array in sorted(self._fragments.changed & self._live_out & (old.written | new.written)):
            if array not in new.program.array:
                raise Defect(Flaw.LIVE_ARRAY_DROPPED, array=array)
            everything = relations.identity(len(old.program.array[array].shape))
            yield from self._compared(PairedRead(array, EXIT, array, EXIT, everything))

    def _compared(self, read: PairedRead) -> Iterator[Difference]:
        pairs, expected = read.pairs, self._fragments.old.sources(read.old_array, read.old)
        actual = self._provenance.of(read.new_array, read.new)
        for source in sorted({*expected, *actual}, key=lambda s: (isinstance(s, Initial), s)):
            wanted = pairs.apply_range(expected[source]) if source in expected else None
            got = actual.get(source)
            if wanted is not None and not self._fragments.is_undefined(source):
                lost = relations.without(wanted, got if self._is_comparable(source) else None)
                if lost is not None:
                    reads = pairs.reverse().apply_range(lost)
                    yield Difference(read.old_array, read.old, source, reads, pairs, actual)
            # Outside a group a read has one source, so it gains one only by losing another.
            if self._fragments.group is not None and got is not None:
                extra = relations.without(got.intersect_domain(pairs.domain()), wanted)
                if extra is not None:
                    yield from _with_extra_updates(
                        read, pairs.intersect_domain(extra.domain()), expected, actual
                    )

    def _is_comparable(self, source: str | Initial) -> bool:
        """Only the arrays that are compared at the exit are known to agree on entry."""
        return not isinstance(source, Initial) or source.array in self._live_out


def _is_reused(program: Program, span: Span, array: str) -> bool:
    """Whether it is a local of which no value enters the span or leaves it."""
    is_local = program.array[array].role == "local"
    return is_local and not may_cross(program, span.above, span.start, span.old, array)


def _with_extra_updates(
    read: PairedRead, pairs: Relation, expected: Sources, actual: Sources
) -> Iterator[Difference]:
    """The reads in `pairs` would include updates that they did not before."""
    for source, reads in expected.items():
        reads = reads.intersect_domain(pairs.range())
        if not reads.is_empty():
            yield Difference(read.old_array, read.old, source, reads, pairs, actual)
