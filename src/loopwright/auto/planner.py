"""Walks a schedule's loops from the outside in, and lets the first rule that fits have each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from loopwright.auto import calls
from loopwright.auto.budget import Budget, for_loops
from loopwright.auto.config import Config
from loopwright.auto.nest import Nest
from loopwright.auto.windows import is_long, is_scop, overlapping, parts, windows
from loopwright.ir.affine import Affine
from loopwright.ir.errors import NotApplicable, ScheduleError, UnprovenSchedule
from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Loop, has_node, loops, loops_along, node_at
from loopwright.poly.budget import OutOfBudget, allowance, is_spent, per_question, query
from loopwright.poly.loopgen import generate_nest
from loopwright.poly.written import is_as_written
from loopwright.schedule.log import Log, StepCall
from loopwright.schedule.schedule import Schedule
from loopwright.schedule.state import State, propose
from loopwright.verify.order import reversed_conflicts
from loopwright.verify.scops import scop_at
from loopwright.verify.span import changed_nests, changed_span

if TYPE_CHECKING:
    from loopwright.auto.builtin import BuiltinRule

_MOST_REVISITS = 6
# In operations of isl, for the loops of a nest.
_SIMPLE_BOUNDS = 300_000
_SIMPLER = "has a simpler schedule, since the analysis ran out of budget"
_UNFUSED = "some nests were not tried for fusion, since the analysis ran out of budget"
_KEPT = "is left as it is, since the analysis ran out of budget"


@dataclass(frozen=True)
class Setting:
    """What has been decided for the loops around the one at hand."""

    threaded: bool = False
    tiled: bool = False
    # The tile's operands are the results of other tiles.
    recurrent: bool = False
    # The sizes that are too small for a rule have their own copy.
    sized: bool = False
    # Loops that lie in fewer others than this have had their borders cut off.
    trimmed: int = 0


class _Saved(NamedTuple):
    state: State
    log: Log
    notes: int
    to_unroll: tuple[str, ...]


@query
def _inside(state: State, address: Address) -> State:
    program = state.proven.program
    # Inlining may have left nothing of it, nor of the loops round it.
    if not has_node(program.body, address) or (scop := scop_at(program, address)) is None:
        raise NotApplicable("a step has taken the scop apart")
    return state.inside(scop)


class Planner:
    """Loops are visited last to first, so that a rewrite moves none that is still to come."""

    def __init__(
        self,
        schedule: Schedule,
        rules: Sequence[BuiltinRule],
        config: Config,
        simple: Sequence[BuiltinRule] = (),
    ) -> None:
        """The `simple` rules get a nest for which the others have run out of budget."""
        self.schedule, self.rules, self.target = schedule, rules, schedule.target
        self._config, self._full, self._simple = config, rules, simple
        self._budget = Budget(schedule._program, schedule.target)
        self.consulted: set[str] = set()
        self.notes: list[tuple[int, str]] = []
        self._to_unroll: list[str] = []
        self._open: list[Address] = []
        # The names of the loops over cache tiles.
        self.over_tiles: set[str] = set()
        # The scops that have been entered, each by its address in the one before.
        self._scops: list[Address] = []

    @property
    def _state(self) -> State:
        """What the rules see: the innermost scop that has been entered, or the whole program."""
        state = self.schedule._state
        for address in self._scops:
            state = _inside(state, address)
        return state

    @property
    def program(self) -> Program:
        return self._state.proven.program

    def scaled(self, name: str, size: float) -> float:
        """`size`, as the configuration's field `name` adjusts it."""
        self.consulted.add(name)
        percent: int = getattr(self._config, name)
        return size * percent / 100

    def nest(self, address: Address) -> Nest:
        return Nest(self.program, self.schedule.fp, address)

    def outermost(self) -> list[Nest]:
        return [self.nest((n,)) for n in range(len(self.program.body)) if self.is_loop((n,))]

    def is_loop(self, address: Address) -> bool:
        return isinstance(node_at(self.program.body, address), Loop)

    def name(self, address: Address) -> str:
        """What a step calls the node, with `@k` if it has copies."""
        return self._state.draft.name_at(address)

    def find(self, name: str) -> Address:
        return self._state.draft.nodes(name)[0][0]

    def note(self, nest: Nest, text: str) -> None:
        line = nest.loop.place.line if nest.loop.place else 0
        self.notes.append((line, f'line {line}, "{nest.loop.name}": {text}'))

    def run(self) -> None:
        self._plan_kernel(0)

    def _plan_kernel(self, waiting: int) -> None:
        """All that the rules see. `waiting` statements come before it."""
        self._prepare((), self._full, waiting + len(self.program.statements))
        self._plan_inside((), waiting)

    def _plan_inside(self, address: Address, waiting: int) -> None:
        """Each nest gets a share of the budget, as does each in a loop that may be left early."""

        def plan(nest: Nest, before: int) -> None:
            if nest.has_exit:
                self.note(nest, f"runs in order, since {nest.obstacle}")
                self._plan_inside(nest.address, before)
            else:
                self._plan(nest, before)

        self._walk(address, waiting, plan, self._plan_kernel)

    def _walk(
        self,
        address: Address,
        waiting: int,
        on_loop: Callable[[Nest, int], None],
        on_scop: Callable[[int], None],
    ) -> None:
        """The loops and the scops in a loop, last first, each with the count of statements before.

        A scop is entered first. A long loop is walked a window at a time.
        """
        program, body = self.program, self._body(address)
        counts = list(accumulate((len(node.leaves) for node in body), initial=waiting))

        def in_window(numbers: range) -> None:
            if is_scop(program, address, numbers):
                on_scop(counts[numbers.start])
            else:
                self._walk((), counts[numbers.start], on_loop, on_scop)

        for numbers in (runs := self._windows(address)) or [range(len(body))]:
            if runs and self._in_focus(address, numbers, partial(in_window, numbers)):
                continue
            for number, scop in parts(program, address, numbers):
                if scop is not None:
                    with self._entered([*self._scops, scop.address]):
                        on_scop(counts[number])
                elif isinstance(body[number], Loop):
                    on_loop(self.nest((*address, number)), counts[number])

    def _windows(self, address: Address) -> list[range]:
        return [] if self._scops else windows(self.program, address)

    def _in_focus(self, address: Address, numbers: range, work: Callable[[], None]) -> bool:
        """Work on some children of a loop as a window. If that is refused, nothing is done."""
        before, body = self._saved(), self._body(address)
        if not any(isinstance(body[number], Loop) for number in numbers):
            return False
        try:
            self.schedule.focus(*(self.name((*address, numbers[end])) for end in (0, -1)))
            opened = self.schedule.log
            with self._entered([]):
                work()
                self._unroll()
            if self.schedule.log is opened:
                self._restore(before._replace(notes=len(self.notes)))
            else:
                self.schedule.unfocus()
        except ScheduleError:
            self._restore(before)
            if is_spent():
                raise OutOfBudget from None
            return False
        return True

    @contextmanager
    def _entered(self, scops: list[Address]) -> Iterator[None]:
        outer = self._scops, self._open, self._to_unroll
        self._scops, self._open, self._to_unroll = scops, [], []
        try:
            yield
        finally:
            self._scops, self._open, self._to_unroll = outer

    def _prepare(self, address: Address, rules: Sequence[BuiltinRule], waiting: int) -> None:
        """What is done when the budget runs out is kept."""
        program, body = self.program, self._body(address)
        if runs := self._windows(address):
            # A scop is prepared when it is planned.
            for run in runs:
                if not is_scop(program, address, run):
                    run = overlapping(self._body(address), run)
                    self._in_focus(address, run, partial(self._prepare, (), rules, waiting))
        elif len(body) == 1 and isinstance(body[0], Loop) and is_long(program, body):
            self._prepare((*address, 0), [rule for rule in rules if rule.prepares_inside], waiting)
        else:
            try:
                with self._budget.spend(program, program.body, waiting, full=True):
                    for rule in rules:
                        rule.prepare(self)
            except UnprovenSchedule:
                self.notes.append((0, _UNFUSED))

    def _plan(self, nest: Nest, waiting: int) -> None:
        """By the full rules, or else by the simple ones, or else not at all."""
        before = self._saved()
        for full in (True, False):
            self.rules = self._full if full else self._simple
            try:
                with self._budget.spend(nest.program, (nest.loop,), waiting, full=full):
                    self.visit(nest.address, Setting())
                    self._unroll()
                    self._require_loops(nest.program)
            except UnprovenSchedule:
                # Marks on the loops as they were written need nothing more of isl.
                if full or self._nests_to_generate(nest.program):
                    self._restore(before)
            else:
                if full:
                    return
                break
        same = self.schedule._log is before.log
        self.note(nest, _KEPT if same else _SIMPLER)

    def _unroll(self) -> None:
        names, self._to_unroll = self._to_unroll, []
        for name in dict.fromkeys(names):
            with suppress(ScheduleError):
                self.schedule.unroll(name)

    def _nests_to_generate(self, before: Program) -> list[int]:
        """The outermost loops that have changed, and for which isl must now find bounds."""
        if (after := self.program) is before:
            return []
        span = changed_nests(before, after)
        return [at for at, n in enumerate(span.new, span.start) if not is_as_written(after, (n,))]

    def _require_loops(self, before: Program) -> None:
        for number in self._nests_to_generate(before):
            with for_loops():
                generate_nest(self.program, number)

    def _saved(self) -> _Saved:
        schedule = self.schedule
        return _Saved(schedule._state, schedule._log, len(self.notes), tuple(self._to_unroll))

    def _restore(self, saved: _Saved) -> None:
        self.schedule._state, self.schedule._log = saved.state, saved.log
        del self.notes[saved.notes :]
        self._to_unroll = list(saved.to_unroll)

    def take(self, call: StepCall) -> None:
        self.schedule._call(call)

    def cut(self, loop: str, at: Affine) -> tuple[str, str]:
        below, rest = self.schedule._call(calls.cut(loop, at))
        return below, rest

    def wrap(self, address: Address, positions: calls.Positions) -> tuple[str, ...]:
        """Put loops over cache tiles around a loop."""
        names: tuple[str, ...] = self.schedule._call(calls.wrap(self.name(address), positions))
        self.over_tiles.update(names)
        return names

    def unroll_last(self, name: str) -> None:
        """Unroll every copy of a loop once its nest is done, since that renumbers what is in it."""
        self._to_unroll.append(name)

    def writes_out(self, nest: Nest) -> bool:
        return nest.is_short and (nest.loop.unroll > 1 or nest.loop.name in self._to_unroll)

    def visit(self, address: Address, setting: Setting) -> None:
        if not self.is_loop(address):
            return
        nest = self.nest(address)
        # Rules hand a loop on to one another, and two of them might do so without end.
        rules = self.rules if self._open.count(address) < _MOST_REVISITS else ()
        if nest.has_control:
            rules = [rule for rule in rules if rule.takes_control]
        self._open.append(address)
        try:
            for rule in rules:
                if self.attempt(rule, nest, partial(rule.rewrite, self, nest, setting)):
                    return
            self.visit_inside(address, setting)
        finally:
            self._open.pop()

    def visit_inside(self, address: Address, setting: Setting) -> None:
        def visit_scop(_: int) -> None:
            for rule in self.rules:
                rule.prepare(self)
            self.visit_inside((), setting)
            self._unroll()

        self._walk(address, 0, lambda nest, _: self.visit(nest.address, setting), visit_scop)

    def _count_outside(self) -> int:
        return len(self.schedule._state.proven.program.statements) - len(self.program.statements)

    def attempt(self, rule: BuiltinRule, nest: Nest | None, action: Callable[[], bool]) -> bool:
        """Keep what `action` did only if it says that it succeeded."""
        before, program, outside = self._saved(), self.program, self._count_outside()
        try:
            # Inlining may drop dead code outside the scop, and so move what is still to come.
            if action() and self._count_outside() == outside:
                if nest is None:
                    self._require_loops(program)
                return True
            refusal = None
        except ScheduleError as error:
            refusal = error
        self._restore(before)
        if refusal is not None and is_spent():
            raise OutOfBudget
        if refusal is not None and nest is not None:
            reason = refusal.message.partition("\n")[0].partition(": with")[0]
            given_up = f"{rule.name} was given up, since {reason}"
            self.note(nest, _SIMPLER if isinstance(refusal, OutOfBudget) else given_up)
        return False

    @contextmanager
    def successors(self, address: Address) -> Iterator[list[Address]]:
        """A list that ends up with the addresses of what replaced the node, last first."""
        later = len(self._body(address[:-1])) - address[-1] - 1
        found: list[Address] = []
        yield found
        end = len(self._body(address[:-1])) - later
        found += [(*address[:-1], number) for number in reversed(range(address[-1], end))]

    def preview(self, call: StepCall) -> Program | None:
        """The program after a step, or None if it would reverse a dependence. It is a cheap guess
        and no proof: it lets temporaries pass, and spends nothing on a witness."""
        try:
            state, proposal = propose(self._state, call)
        except UnprovenSchedule:
            raise
        except ScheduleError:
            return None
        before, after = state.proven, proposal.program
        if before.program.statements != after.statements:
            return after
        span = changed_span(before.program, after)
        reversals = reversed_conflicts(before.reference, after, span, before.fp)
        changed = [
            self.nest((*span.above, span.start + at[0], *at[1:])) for at, _ in loops(span.old)
        ]
        privatisable = (any(self._reuses(nest, array) for nest in changed) for array in reversals)
        return after if all(privatisable) else None

    def has_simple_bounds(self, address: Address, positions: calls.Positions) -> bool:
        """Whether isl makes light work of such tiles. Others may use up the nest's whole budget."""
        if (after := self.preview(calls.wrap(self.name(address), positions))) is None:
            return False
        with suppress(OutOfBudget), allowance(_SIMPLE_BOUNDS), per_question():
            generate_nest(after, address[0])
            return True
        return False

    @staticmethod
    def _reuses(nest: Nest, array: str) -> bool:
        return any(each.name == array for each in nest.sharing.private)

    def _body(self, address: Address) -> Body:
        return loops_along(self.program.body, address)[-1].body if address else self.program.body
