"""Two reductions have the same terms, each as often, in whatever order and partial results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from loopwright.ir.expr import Call, Cast, Const, Holds, Select
from loopwright.ir.statement import identity
from loopwright.poly.convert import to_set
from loopwright.poly.spaces import Points, Relation, coordinates, graph, rank_of
from loopwright.prover.check.flows import Flows, Term
from loopwright.prover.check.forms import keeps_bits, retyped

# Where one is None, the other has no partner at the pairs, which then only tell the sizes.
Match: TypeAlias = tuple[Term | None, Term | None, Relation]
_IDEMPOTENT = ("min", "max", "fmin", "fmax", "minimum", "maximum", "bitand", "bitor")


@dataclass(frozen=True)
class _Strand:
    """A term that goes into a reduction once for each of the `ways`.

    A way has the pair of instances that is being compared, each instance that the value has passed
    through, and last the term's own. `reads` are those that have been followed to come here.
    """

    term: Term
    ways: Points
    is_negated: bool = False
    reads: tuple[Term, ...] = ()

    @property
    def instance(self) -> Relation:
        return coordinates(self.ways, rank_of(self.ways) - len(self.term.names))

    def followed(self, term: Term, link: Relation) -> _Strand:
        ways = graph(self.instance.apply_range(link)).coalesce()
        return _Strand(term, ways, self.is_negated, (*self.reads, self.term))


class _Unfollowed(Exception):
    """A value depends on how work is shared out."""


def matched_terms(
    new: tuple[Flows, Term],
    old: tuple[Flows, Term],
    pairs: Relation,
    sums: Mapping[str, str],
    advise: Callable[[Term, Term, Relation], Relation],
) -> Iterator[Match]:
    """The terms that must be equal if a new term is to equal an old read of one of the `sums`.

    The original's terms are kept whole. The rewrite is taken apart until it matches them.
    """
    if new[1].expr.dtype != old[1].expr.dtype:
        yield None, None, pairs
        return
    op, both = sums[old[1].array], graph(pairs)
    rank, own = rank_of(both), len(new[1].names)
    starts = graph(coordinates(both, 0, own)), both
    try:
        left = list(_old_terms(old[0], _Strand(old[1], starts[1]), op, sums))
        # A term that may count twice stays a candidate after it has been matched.
        every = list(left)
        waiting = [_Strand(new[1], starts[0])]
        while waiting:
            strand = waiting.pop()
            if strand.ways.is_empty() or _is_identity(strand.term, op):
                continue
            # It may be a partial result, which at some sizes is just one term.
            can_follow = strand.term.is_read and strand.term not in strand.reads
            for at, other in enumerate(every if op in _IDEMPOTENT else left):
                if can_follow and not other.term.is_read:
                    continue
                if other.is_negated != strand.is_negated or strand.ways.is_empty():
                    continue
                term = _as_type_of(strand.term, other.term)
                alike = _paired(replace(strand, term=term), other, rank, advise)
                if not alike.is_empty() and (op in _IDEMPOTENT or alike.is_bijective()):
                    yield (
                        term,
                        other.term,
                        alike.apply_domain(strand.instance).apply_range(other.instance),
                    )
                    strand = replace(strand, ways=strand.ways.subtract(alike.domain()).coalesce())
                    left[at] = replace(other, ways=left[at].ways.subtract(alike.range()).coalesce())
            if not strand.ways.is_empty():
                if (parts := _parts(new[0], strand, op)) is None:
                    yield strand.term, None, strand.instance
                waiting += parts or ()
    except _Unfollowed:
        yield None, None, pairs
        return
    yield from ((None, each.term, each.instance) for each in left if not each.ways.is_empty())


def _as_type_of(term: Term, other: Term) -> Term:
    """A partial sum may be unsigned where the whole is not."""
    dtype = other.expr.dtype
    if term.expr.dtype == dtype or not keeps_bits(term.expr, dtype):
        return term
    return replace(term, path=(*term.path, str(dtype)), expr=retyped(term.expr, dtype))


def _paired(
    new: _Strand, old: _Strand, rank: int, advise: Callable[[Term, Term, Relation], Relation]
) -> Relation:
    """From ways of one to ways of the other, for the same compared pair."""
    same = coordinates(new.ways, 0, rank).apply_range(coordinates(old.ways, 0, rank).reverse())
    if same.is_empty():
        return same
    advice = advise(new.term, old.term, same.apply_domain(new.instance).apply_range(old.instance))
    return same.intersect(new.instance.apply_range(advice).apply_range(old.instance.reverse()))


def _is_identity(term: Term, op: str) -> bool:
    """Either zero counts, since the order of the terms can change a zero's sign anyway."""
    if not isinstance(term.expr, Const):
        return False
    start = identity(op, term.expr.dtype)
    return term.expr.value == start.value or term.expr.text == start.text


def _old_terms(
    flows: Flows, strand: _Strand, op: str, sums: Mapping[str, str]
) -> Iterator[_Strand]:
    term = strand.term
    is_sum = term.is_read and sums.get(term.array) == op and term not in strand.reads
    is_negation = isinstance(term.expr, Call) and (term.expr.op, op) == ("neg", "add")
    if is_sum or is_negation:
        for part in _parts(flows, strand, op) or ():
            yield from _old_terms(flows, part, op, sums)
    elif not _is_identity(term, op) and not strand.ways.is_empty():
        yield strand


def _parts(flows: Flows, strand: _Strand, op: str) -> list[_Strand] | None:
    """What it is made of by `op`, or None if it is not."""
    term = strand.term
    match term.expr:
        case Call(used) if used == op:
            return [replace(strand, term=each) for each in term.operands]
        case Call("neg") if op == "add":
            return [replace(strand, term=term.operands[0], is_negated=not strand.is_negated)]
        case Cast(inner, dtype) if op in ("add", "mul") and keeps_bits(inner, dtype):
            return [replace(strand, term=term.operands[0])]
        case Select(Holds(condition)):
            sets = (to_set(each, term.names) for each in (condition, ~condition))
            return [
                replace(strand, term=arm, ways=strand.instance.intersect_range(where).domain())
                for arm, where in zip(term.operands[1:], sets, strict=True)
            ]
    if not term.is_read or term in strand.reads:
        return None
    first, updates = flows.feeders(term, op)
    found = []
    for feeders in (first, updates):
        for source, link in feeders:
            if source is None:
                raise _Unfollowed
            if feeders is first and source.action and source.action.unordered:
                # Threads may mix these updates up with those by another operator.
                raise _Unfollowed
            whole = strand.followed(source, link)
            added = [source] if feeders is first else _added(flows, source)
            found += [replace(whole, term=each) for each in added]
    return found


def _added(flows: Flows, root: Term) -> list[Term]:
    """The terms of an update, beside the old value of its cell."""
    assert root.action is not None
    update = flows.statement(root.action).update
    assert update is not None
    found = []
    for number in update.old[1:]:
        operands = root.operands
        root = operands.pop(int(number))
        found += operands
    return found
