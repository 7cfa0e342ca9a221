"""Pragmas. The code is read as a team of one runs it, with marks for what more threads may do."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from pycparser import c_ast

from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import TRUE, Condition, all_of, var
from loopwright.ir.errors import SourceError, UnprovenSchedule
from loopwright.ir.expr import Access, Const, Expr
from loopwright.ir.types import DType, bool_
from loopwright.poly.arithmetic import exists
from loopwright.prover.reading.control import FlowReader
from loopwright.prover.reading.integers import ZERO
from loopwright.prover.reading.pragmas import OpenMpPragma, Reduced
from loopwright.prover.reading.source import Annotations, is_harmless
from loopwright.prover.reading.state import UNSET
from loopwright.prover.reading.trees import changed_names, stands_in
from loopwright.prover.reading.values import Cursor, Holder, Value
from loopwright.prover.routine import Action, Concurrency, Demand, Need, WorkShare, factored, shown

_REDUCTIONS = {"+": "add", "-": "add", "*": "mul", "&": "bitand", "|": "bitor", "^": "bitxor"}
_IVDEP = re.compile(r"(GCC )?ivdep|clang loop .*assume_safety.*")
_BARRIER = "$barrier"
_INDEX = var("?")


class _Team(NamedTuple):
    """What a parallel region's clauses say of the loops that it shares out."""

    when: Condition
    reduced: frozenset[str]


class DirectiveReader(FlowReader):
    _team: _Team | None = None

    def directed(self, pragma: Node, rest: Iterator[Node]) -> None:
        text = pragma.string if isinstance(pragma.string, str) else ""
        if is_harmless(f"#pragma {text}"):
            return None
        if _IVDEP.fullmatch(text):
            return self._ivdep(self._following(rest))
        found = OpenMpPragma.of(text)
        if found is None or found.name == "section":
            raise self.refusal(f"`#pragma {text}`")
        if clause := found.unknown_clause():
            raise self.refusal(f"the clause `{clause}`")
        if found.name == "barrier":
            return self._barrier()
        following = self._following(rest)
        if found.name in ("critical", "atomic"):
            return self._locked(found, following)
        if found.name in ("parallel", "parallel sections"):
            return self._region(found, following)
        if found.name.endswith(("for", "simd")):
            self._concurrent_loop(found, self._loop_in(following))
        else:
            self._one_thread_each(found, following)
        if found.name in ("for", "for simd", "single", "sections") and not found.having("nowait"):
            self._barrier()
        return None

    def _following(self, rest: Iterator[Node]) -> list[Node]:
        """The statement that a pragma governs, after any further pragmas."""
        found = []
        for node in rest:
            found.append(node)
            if not isinstance(node, c_ast.Pragma):
                return found
        raise self.refusal("a pragma that governs no statement")

    def _loop_in(self, nodes: list[Node]) -> Node:
        while len(nodes) == 1 and isinstance(nodes[0], c_ast.Compound):
            nodes = nodes[0].block_items or []
        *pragmas, loop = nodes or [None]
        hints = (
            isinstance(e, c_ast.Pragma) and is_harmless(f"#pragma {e.string}") for e in pragmas
        )
        if not (all(hints) and isinstance(loop, c_ast.For)):
            raise self.refusal("a pragma for a loop that stands before something else")
        return loop

    def _holder(self, name: str) -> Holder:
        found = self.lookup(name)
        assert isinstance(found, Holder)
        return found

    @contextmanager
    def _concurrently(self, is_new: bool = True) -> Iterator[None]:
        outer = self.concurrent_level, self.share, self.lock
        self.concurrent_level += is_new
        try:
            with self.scope():
                yield
        finally:
            self.concurrent_level, self.share, self.lock = outer

    def _privatise(self, names: list[str]) -> None:
        for name in names:
            outer = self._holder(name)
            self.names[name] = own = self.variable(name, outer.type, (outer.key, self.place))
            if own.home is not None:
                self.routine.stale.add(own.home.buffer.name)

    def _sharing(self, pragma: OpenMpPragma, nodes: list[Node]) -> tuple[list[str], list[Holder]]:
        """The private variables, and the `firstprivate` ones that can be read as shared since
        nothing is stored to them. Any other is private, and its first value is not used."""
        first = pragma.variables("firstprivate")
        changed = {name for node in nodes for name in changed_names(node)} if first else set()
        kept = [self._holder(name) for name in first if name not in changed]
        return [*pragma.variables("private"), *(name for name in first if name in changed)], kept

    def _require_unwritten(self, kept: list[Holder], start: int) -> None:
        written = {each.array for each in self.routine.actions[start:]}
        for each in kept:
            if each.home is not None and each.home.buffer.name in written:
                raise self.refusal(f"`{each.name}` is `firstprivate`, and changes")

    def _when(self, pragma: OpenMpPragma) -> Condition:
        """Where there may be more than one thread. A test that cannot be read may always hold."""
        found = []
        for words in pragma.having("if"):
            target, words = (words[0], words[2:]) if ":" in words[:2] else ("parallel", words)
            if (value := self._in_clause(words)) is not None and target == "parallel":
                found.append(self.test(value))
        for words in pragma.having("num_threads"):
            self._in_clause(words)
        return all_of(each for each in found if not isinstance(each, Expr))

    def _has_chunks(self, pragma: OpenMpPragma) -> Condition:
        """A team that is dealt chunks of no iterations never ends."""
        given = (each[each.index(",") + 1 :] for each in pragma.having("schedule") if "," in each)
        chunks = (self.affine_value(self._in_clause(each)) for each in given)
        return all_of(each > 0 for each in chunks if each is not None)

    def _in_clause(self, words: tuple[str, ...]) -> Value:
        """None if it cannot be read, as where it asks the runtime."""
        mark = self.mark()
        try:
            self.discard(value := self.value(self.source.expression(words, self.place)))
        except (UnprovenSchedule, SourceError):
            self.forget_since(mark)
            return None
        return value

    @contextmanager
    def _reducing(self, pragma: OpenMpPragma) -> Iterator[None]:
        """Only the name in a `reduction` clause leads to the thread's copy. A helper that names
        the variable, or a pointer from outside, reaches what all threads share."""
        outer, self.names = (self.names, self.reduced), self.names.new_child()
        try:
            for _, name, _ in self._listed_reductions(pragma):
                own = self.names[name] = replace(listed := self._holder(name))
                start = own.home or self.fetched(listed)
                assert isinstance(start, Cursor)
                self.reduced = {**self.reduced, start.buffer: own}
                start = replace(start, bases=start.bases | {own})
                if own.home is None:
                    self.known[own] = start
                else:
                    own.home = start
            yield
        finally:
            self.names, self.reduced = outer

    def _listed_reductions(self, pragma: OpenMpPragma) -> Iterator[Reduced]:
        return pragma.reductions

    def _reductions(self, pragma: OpenMpPragma) -> dict[str, tuple[str, Condition | None]]:
        """By array, the operator, and for a section the condition on the index `?`."""
        found: dict[str, tuple[str, Condition | None]] = {}
        for symbol, name, section in self._listed_reductions(pragma):
            op = self._operator(symbol, holder := self._holder(name))
            if section:
                array, within = self._section(holder, section)
                found[array] = op, within
            else:
                found[self.home_of(holder).buffer.name] = op, None
        return found

    def _operator(self, symbol: str, reduced: Holder) -> str:
        if symbol not in (*_REDUCTIONS, "min", "max"):
            raise self.refusal(f"a reduction by `{symbol}`")
        return _REDUCTIONS.get(symbol, symbol)

    def _section(self, holder: Holder, words: list[str]) -> tuple[str, Condition]:
        start = self.fetched(holder)
        is_plain = isinstance(start, Cursor) and start.indices == (ZERO,) and not any(start.lookups)
        if (
            not is_plain
            or words.count(":") > 1
            or words[: words.index(":")] not in (["["], ["[", "0"])
        ):
            raise self.refusal("a reduction over a section that does not start its array")
        assert isinstance(start, Cursor)
        count = self.length(self.source.expression(words[words.index(":") + 1 : -1], self.place))
        if (length := self.as_affine(count)) is None:
            raise self.refusal("a length that is not affine")
        with self.loop_over(length) as at:
            self.discard(self.load(self.moved(start, replace(ZERO, linear=at))))
        return start.buffer.name, (_INDEX >= 0) & (length > _INDEX)

    def _reduce(
        self, reductions: dict[str, tuple[str, Condition | None]], start: int, is_team: bool = False
    ) -> None:
        """Each thread's copy is read as the variable itself, which may then only be updated."""
        actions = self.routine.actions
        for number in range(start, len(actions)):
            statement = factored(actions[number].statement)
            for name in statement.arrays & reductions.keys():
                op, within = reductions[name]
                own = (e for e in statement.references if e.access.array == name)
                update = statement.update
                is_same = update is not None and op in (update.op, update.op.replace("fm", "m"))
                is_shared_out = not is_team or actions[number].share is not None
                if not (is_same and is_shared_out and all(map(statement.accumulates, own))):
                    self.place = statement.place
                    raise self.refusal(f"`{shown(name)}` is used otherwise than its reduction says")
                actions[number] = replace(actions[number], statement=statement, unordered=True)
                if within is not None:
                    self._require_in_section(actions[number], within)

    def _require_in_section(self, action: Action, within: Condition) -> None:
        statement = action.statement
        claim = within.substitute({"?": statement.target.indices[-1]})
        if statement.target.lookups:
            # The data decide, so the section must be all of an array whose extent is known.
            extent = self.routine.arrays[action.array].shape[-1]
            claim = within.substitute({"?": extent - 1 if extent else _INDEX * 0 - 1})
        self.routine.demands.append(
            Demand(
                Need.IN_SECTION, statement.iterators, statement.domain & ~claim, self.place, False
            )
        )

    def _concurrent_loop(self, pragma: OpenMpPragma, loop: Node) -> None:
        has_threads, place = "for" in pragma.name, self.place
        is_shared_out = pragma.name.startswith("for")
        if is_shared_out:
            self._require_team()
        numbers = [
            self.constant(self.source.expression(e, place)) for e in pragma.having("collapse")
        ]
        nest = [loop]
        while len(nest) < max(numbers, default=1):
            nest.append(self._loop_in([nest[-1].stmt]))
        when, reductions = self._when(pragma), self._reductions(pragma)
        has_chunks = self._has_chunks(pragma)
        (listed, kept), depth, share = self._sharing(pragma, [loop]), len(self.levels), self.share
        counters = [name for each in nest if each.init for name in _assigned_by(each.init)]
        last = [self._holder(e) for e in pragma.variables("lastprivate") if e not in counters]
        private = [name for name in listed if name not in counters]
        outer = [self._holder(name) for name in counters]
        start, first = self.mark()[0], next(self.numbers)
        # A team's own variables are private in the loops that it shares out.
        with self._reducing(pragma), self._concurrently(pragma.name != "for"):
            self._privatise(counters)
            self.share = WorkShare(depth, depth + len(nest)) if is_shared_out else share

            def body() -> None:
                self.demand(Need.VALID_CALL, has_chunks)
                with self.scope():
                    self._privatise(private + [each.name for each in last])
                    entered = self.where, self.guard
                    self._iteration(nest[-1].stmt)
                    if last and (len(nest) > 1 or entered != (self.where, self.guard)):
                        raise self.refusal("`lastprivate` with `collapse` or a jump")
                    # The reading that only guesses how the counter moves is outside the loop.
                    self._store_last(last if len(self.levels) > depth else [])

            self._nest(nest, body, frozenset(private))
        for each in outer:
            if each.home is not None or each in self.fixed:
                raise self.refusal(f"`{each.name}` is used after the loop that it counts")
            self.known[each] = UNSET
        self._require_unwritten(kept, start)
        self._reduce(reductions, start)
        levels, span = range(depth, depth + len(nest)), range(first, next(self.numbers))
        found = Concurrency("threads", levels, span, place, frozenset(reductions), when=when)
        if is_shared_out and (team := self._team):
            # Here an `if` is for the lanes alone.
            shared = replace(found, reduced=found.reduced | team.reduced, when=team.when)
            self.routine.concurrency.append(shared)
        elif has_threads:
            self.routine.concurrency.append(found)
        if "simd" in pragma.name:
            lengths = [
                self.constant(self.source.expression(e, place)) for e in pragma.having("safelen")
            ]
            reach = lengths[0] if lengths and len(nest) == 1 else None
            self.routine.concurrency.append(replace(found, kind="lanes", reach=reach, when=TRUE))

    def _iteration(self, body: Node) -> None:
        """A copy of a reduced variable that is stored back at the end is read as the variable."""
        nodes = (body.block_items or []) if isinstance(body, c_ast.Compound) else [body]
        outer, self.names = self.names, self.names.new_child()
        try:
            while stands_in(nodes) and (own := self._reduced_into(nodes[0])):
                self.names[nodes[0].name], nodes = own, nodes[1:-1]
            with self.scope():
                self.run_all(nodes)
        finally:
            self.names = outer

    def _reduced_into(self, copy: Node) -> Holder | None:
        own = self.lookup(copy.init.name)
        is_plain = self.source.annotations(self.source.parser.position(copy)) == Annotations()
        if own not in self.reduced.values() or not isinstance(own, Holder) or not is_plain:
            return None
        return own if isinstance(own.type, DType) and own.type == self.type_of(copy.type) else None

    def _nest(self, nest: list[Node], body: Callable[[], None], private: frozenset[str]) -> None:
        loop, *inner = nest
        with self.scope():
            self.run(loop.init)
            names = _assigned_by(loop.init) or [each.name for each in loop.init.decls]
            text = self.text_of(loop)
            inside = (lambda: self._nest(inner, body, private)) if inner else body
            counter = self._holder(names[0])
            if counter.home is not None:
                raise self.refusal("a concurrent loop whose length depends on data")
            self.loop(replace(text, body=inside, counter=counter, changed=text.changed - private))

    def _store_last(self, last: list[Holder]) -> None:
        """The last iteration alone stores the `lastprivate` variables."""
        where = self.where
        for each in last:
            if not isinstance(each.type, DType):
                raise self.refusal(f"`{each.name}` is `lastprivate`, and is no number")
            home, name = self.home_of(each), self.iterators[-1]
            later = where.substitute({name: _INDEX}) & (var(name) < _INDEX)
            self.where = where & ~exists(("?",), later)
            self.put(home, self.fetched(self._holder(each.name)))
        self.where = where

    def _ivdep(self, nodes: list[Node]) -> None:
        first, depth, place = next(self.numbers), len(self.levels), self.place
        if not isinstance(nodes[-1], c_ast.For | c_ast.While):
            raise self.refusal("a pragma for a loop that stands before something else")
        self.run_all(nodes)
        span = range(first, next(self.numbers))
        self.routine.concurrency.append(Concurrency("ivdep", range(depth, depth + 1), span, place))

    def _require_team(self) -> None:
        if self._team is None or self.share is not None or self.guard is not None:
            raise self.refusal(
                "work-sharing or a barrier outside a parallel region, or under a test on data"
            )

    def _barrier(self) -> None:
        self._require_team()
        self.emit(Access(_BARRIER, bool_), Const(True, bool_))

    def _locked(self, pragma: OpenMpPragma, nodes: list[Node]) -> None:
        start, outer = self.mark()[0], self.lock
        self.lock = lock = " ".join([pragma.name, *pragma.variables("")])
        if outer is not None:
            raise self.refusal("one lock inside another")
        try:
            self.run_all(nodes)
        finally:
            self.lock = outer
        actions = self.routine.actions
        for number in range(start, len(actions)):
            # Of an atomic statement, only the update is one step.
            is_update = actions[number].statement.update is not None
            is_locked = pragma.name == "critical" or (is_update and number == len(actions) - 1)
            own = lock if is_locked else None
            actions[number] = replace(
                actions[number],
                lock=own,
                unordered=is_update and is_locked and self.concurrent_level > 0,
            )

    def _one_thread_each(self, pragma: OpenMpPragma, nodes: list[Node]) -> None:
        self._require_team()
        if any(pragma.having(each) for each in ("firstprivate", "lastprivate", "reduction")):
            raise self.refusal(f"this clause on `{pragma.name}`")
        parts = [nodes]
        if pragma.name.endswith("sections"):
            parts = [[]]
            for each in nodes[-1].block_items or ():
                is_start = isinstance(each, c_ast.Pragma) and each.string.split() == [
                    "omp",
                    "section",
                ]
                parts[-1:] = [parts[-1], []] if is_start else [[*parts[-1], each]]
        changed = [self.names.get(name) for node in nodes for name in changed_names(node)]
        for part in parts:
            self.share = WorkShare(len(self.levels), len(self.levels))
            try:
                with self.scope():
                    self._privatise(pragma.variables("private"))
                    self.run_all(part)
            finally:
                self.share = None
            # Other threads have not made these changes.
            self.known |= {each: UNSET for each in self.known if each in changed}

    def _region(self, pragma: OpenMpPragma, nodes: list[Node]) -> None:
        if self.concurrent_level:
            raise self.refusal("a parallel region inside another")
        place, when, reductions = self.place, self._when(pragma), self._reductions(pragma)
        (listed, kept), before = self._sharing(pragma, nodes), set(self.routine.arrays)
        start, first = self.mark()[0], next(self.numbers)
        self._team = _Team(when, frozenset(reductions))
        try:
            with self._reducing(pragma), self._concurrently():
                self._privatise(listed)
                if pragma.name == "parallel":
                    self.run_all(nodes)
                else:
                    self._one_thread_each(replace(pragma, clauses=()), nodes)
        finally:
            self._team = None
        self._reduce(reductions, start, is_team=True)
        self._require_unwritten(kept, start)
        routine, depth = self.routine, len(self.levels)
        private = frozenset(routine.arrays.keys() - before - self.static_arrays - routine.ghosts)
        routine.stale |= private
        span = range(first, next(self.numbers))
        barriers = tuple(each for each in routine.actions[start:] if each.array == _BARRIER)
        routine.actions[start:] = [each for each in routine.actions[start:] if each not in barriers]
        routine.concurrency.append(
            Concurrency(
                "team",
                range(depth, depth),
                span,
                place,
                frozenset(reductions),
                None,
                when,
                private,
                barriers,
            )
        )


def _assigned_by(start: Node) -> list[str]:
    """The counter of a loop, if the loop does not declare it."""
    return [start.lvalue.name] if isinstance(start, c_ast.Assignment) else []
