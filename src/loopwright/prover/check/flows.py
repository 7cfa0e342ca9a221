"""Where each value of a routine comes from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from loopwright.ir.affine import TRUE, var
from loopwright.ir.expr import (
    Access,
    Call,
    Cast,
    Expr,
    Index,
    Select,
    logical_and,
    lookup_name,
    operands,
)
from loopwright.ir.statement import Statement, identity
from loopwright.ir.types import FpMode, bool_
from loopwright.poly.convert import Names, to_map, to_set
from loopwright.poly.latest import TimedAccess, latest, since
from loopwright.poly.relations import lookup_names
from loopwright.poly.spaces import Relation, tied, union
from loopwright.prover.check.forms import canonical, keeps_bits, lookup_range
from loopwright.prover.check.races import partial_results
from loopwright.prover.routine import Action, Routine

_AT_EXIT = (2**62,)


@dataclass(frozen=True)
class Term:
    """A part of what an action computes, as a function of the `names`. With no action, it is what
    the cells of an array hold on entry."""

    action: Action | None
    path: tuple[int | str, ...]
    expr: Expr = field(compare=False)
    names: Names = field(compare=False)

    @property
    def operands(self) -> list[Term]:
        parts = enumerate(operands(self.expr))
        return [Term(self.action, (*self.path, at), each, self.names) for at, each in parts]

    @property
    def is_read(self) -> bool:
        """Whether it is just the value of a cell that the data do not choose."""
        return isinstance(self.expr, Access) and self.action is not None and not self.expr.lookups

    @property
    def array(self) -> str:
        assert isinstance(self.expr, Access)
        return self.expr.array


class Feeder(NamedTuple):
    """A value, and a relation to its instances from those of a read. Where the value is None, it
    depends on how a team has shared its work out."""

    term: Term | None
    link: Relation


class Flows:
    """Each store is certain here. One that the data may skip stores what was there before, and one
    whose cell they choose has an instance for each cell."""

    def __init__(self, routine: Routine, fp: FpMode) -> None:
        self.routine, self._fp = routine, fp
        self.statement = cache(self._statement)
        self.feeders = cache(self._feeders)
        self._write = cache(self._timed_write)
        self.exit = cache(self._exit)
        teams = [each for each in routine.concurrency if each.kind == "team"]
        self._private = {n for t in teams for n in t.private - partial_results(routine, t).keys()}

    def root(self, action: Action) -> Term:
        statement = self.statement(action)
        return Term(action, (), statement.value, statement.iterators)

    def conditions(self, action: Action) -> tuple[Term | None, Term, Term]:
        """Its guard, value and target as they are written, each over its own iterators."""
        statement = canonical(action.statement, self._fp)
        parts = {"guard": statement.guard, "value": statement.value, "target": statement.target}
        guard, value, target = (
            Term(action, (name,), each, statement.iterators) if each else None
            for name, each in parts.items()
        )
        assert value is not None and target is not None
        return guard, value, target

    def _exit(self, array: Access) -> Term:
        """What is in the cells after the call. The array's indices are plain names."""
        names = tuple(name for index in array.indices for name in index.names)
        statement = Statement("", names, TRUE, array, array, self.routine.place)
        return Term(Action(statement, _AT_EXIT), (), array, names)

    def _statement(self, action: Action) -> Statement:
        statement = canonical(action.statement, self._fp)
        target, value, test = statement.target, statement.value, statement.guard
        if statement.discards or _skips_only_the_identity(statement, self._fp):
            return replace(statement, guard=None)
        domain = statement.domain
        cells = {lookup_name(k): var(f"!{k}") for k in range(len(target.lookups))}
        for lookup, cell in zip(target.lookups, cells.values(), strict=True):
            domain &= lookup_range(cell, lookup)
            hit = Call("eq", (lookup, Index(cell)), bool_)
            test = hit if test is None else logical_and(test, hit)
        if test is None:
            return statement
        kept = Access(
            target.array, target.dtype, tuple(e.substitute(cells) for e in target.indices)
        )
        match value:
            case Call("add" | "mul" | "bitand" | "bitor" | "bitxor" as op, args) if target in args:
                term = args[args[0] == target]
                value = Call(op, (kept, Select(test, term, identity(op, value.dtype))), value.dtype)
            case _:
                value = Select(test, value, kept)
        names = (*statement.iterators, *(name for each in cells.values() for name in each.names))
        folded = replace(
            statement, iterators=names, domain=domain, target=kept, value=value, guard=None
        )
        return canonical(folded, self._fp)

    def _timed_write(self, action: Action) -> TimedAccess:
        statement = self.statement(action)
        cells = to_map(statement.target.indices, statement.iterators)
        address = (*action.address[:-1], action.address[-1] + 1)
        return TimedAccess(
            address, cells.intersect_domain(to_set(statement.domain, statement.iterators))
        )

    def updates_by(self, action: Action, op: str) -> bool:
        """Whether it takes a cell and some terms, and stores what `op` makes of them."""
        update = self.statement(action).update
        return update is not None and update.op == op

    def _feeders(self, read: Term, op: str | None = None) -> tuple[list[Feeder], list[Feeder]]:
        """The last store before each instance, or the cell's first value. With `op`, updates by
        that operator are passed over, and the second list has those that came since."""
        access, action = read.expr, read.action
        assert isinstance(access, Access) and action is not None
        names = read.names + lookup_names(len(access.lookups))
        cells = to_map(access.indices, names).intersect_domain(
            to_set(action.statement.domain, names)
        )
        timed = TimedAccess(action.address, cells)
        writers = self.routine.writers.get(access.array, [])
        updates = [each for each in writers if op and self.updates_by(each, op)]
        stores = {self._write(each): each for each in writers if each not in updates}
        links, unfed = latest(timed, list(stores))
        found: dict[Action, Relation] = {}
        for write, link in links:
            writer = stores[write]
            found[writer] = found[writer].union(link) if writer in found else link
        first = [Feeder(self.root(writer), link.coalesce()) for writer, link in found.items()]
        if not unfed.is_empty():
            first.insert(0, Feeder(on_entry(access), cells.intersect_domain(unfed).coalesce()))
        later = []
        for update in updates:
            parts = [e for e in since(timed, links, unfed, self._write(update)) if not e.is_empty()]
            if parts:
                later.append(Feeder(self.root(update), union(parts).coalesce()))
        if access.array in self._private:
            first, later = (
                [e for f in fed for e in self._on_one_thread(action, cells, f)]
                for fed in (first, later)
            )
        return first, later

    def _on_one_thread(self, reader: Action, cells: Relation, feeder: Feeder) -> Iterator[Feeder]:
        """Each thread has its own copy, and runs any part of the shared work, in any order."""
        assert feeder.term is not None
        writer, link, share = feeder.term.action, feeder.link, reader.share
        sure = link
        if writer is not None and writer.share is not None:
            sure = tied(link, writer.share.depth) if writer.share is share else link.subtract(link)
        elif share is not None:
            for other in self.routine.writers.get(
                writer.array if writer else feeder.term.array, []
            ):
                if other.share is share:
                    pairs = tied(cells.apply_range(self._write(other).cells.reverse()), share.outer)
                    sure = sure.subtract_domain(pairs.subtract(tied(pairs, share.depth)).domain())
        for term, part in ((feeder.term, sure), (None, link.subtract(sure))):
            if not part.is_empty():
                yield Feeder(term, part)


def _skips_only_the_identity(statement: Statement, fp: FpMode) -> bool:
    """As `if (part != 0) sum += part` does. Of reals, it may skip a zero of either sign."""
    match statement.value, statement.guard:
        case Call(op, (old, term)), Call() as guard if statement.update and old == statement.target:
            if old.lookups or old.dtype.is_complex or (old.dtype.is_float and fp != "fast"):
                return False
            part = term
            if isinstance(term, Cast) and keeps_bits(term.value, old.dtype):
                part = term.value
            start = identity(op, part.dtype)
            if math.isnan(start.value):
                return guard == Call("eq", (part, part), bool_)
            is_alike = part is term or op in ("add", "mul")
            return is_alike and guard == Call("not", (Call("eq", (part, start), bool_),), bool_)
    return False


def whole_array(access: Access) -> Access:
    cell = tuple(var(f"@{k}") for k in range(len(access.indices)))
    return Access(access.array, access.dtype, cell)


def on_entry(access: Access) -> Term:
    cells = whole_array(access)
    return Term(None, (access.array,), cells, tuple(f"@{k}" for k in range(len(cells.indices))))
