"""Loops, their marks and the statements in them, as lines of C.

Only the outermost of nested threaded loops starts threads, and only the innermost of nested
concurrent loops gets SIMD lanes. Running a marked loop in order is always right.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial

from loopwright.emit.alignment import aligned_start
from loopwright.emit.blas import emit_gemm
from loopwright.emit.chains import BARRIER, has_chain
from loopwright.emit.context import Context
from loopwright.emit.counters import fits_narrow_counter
from loopwright.emit.directives import in_a_team, simd_directive
from loopwright.emit.expressions import Evaluation, has_checks
from loopwright.emit.hoisting import with_cells_held
from loopwright.emit.indices import shifted
from loopwright.emit.names import identifiers
from loopwright.emit.polls import Polls, has_short_iterations, in_strips, is_brief, strip_length
from loopwright.emit.prefetch import prefetches
from loopwright.emit.reductions import (
    Locked,
    Monoid,
    Reductions,
    Sinks,
    fits_accumulators,
    improved,
    terms,
)
from loopwright.emit.storage import Storage
from loopwright.emit.text import PRIMARY, Text, braced, branches, converted, infix
from loopwright.emit.vectors import vector_statement, vector_type
from loopwright.emit.work import outer_bound, statements_in, trip_counts
from loopwright.ir.affine import maximum, minimum, var
from loopwright.ir.expr import Call
from loopwright.ir.intrinsics import INTRINSICS, Operator
from loopwright.ir.nest import Block, For, Gemm, If, items
from loopwright.ir.program import Array
from loopwright.ir.statement import Statement
from loopwright.ir.types import DType

# gcc refuses a larger count.
_MOST_UNROLLING = 65534
_COMPOUND = ("add", "sub", "mul", "div", "bitand", "bitor", "bitxor")


@dataclass(frozen=True)
class _Scope:
    threaded: bool = False
    # Inside any OpenMP construct, which nothing may jump out of.
    confined: bool = False
    sinks: Sinks = field(default_factory=dict)
    around: tuple[For, ...] = ()
    # The C variables that the loops around have declared.
    integers: tuple[str, ...] = ()
    private: frozenset[str] = frozenset()
    # Where to go once Ctrl-C has ended the call. None if the loops here do not look for it.
    stop: str | None = None


def _has_loops(block: Block) -> bool:
    return any(isinstance(item, For) for item in items(block))


def _is_checked(statement: Statement) -> bool:
    return has_checks(statement.guard, statement.value, statement.target)


class Loops:
    """A failed check sets `status` to the statement's number, from 1, and then reaches `exit`."""

    def __init__(self, context: Context, storage: Storage, whole: Block) -> None:
        self._context = context
        self._storage = storage
        self._reductions = Reductions(context, storage)
        self._polls = Polls(context)
        self._numbers = {each.name: n for n, each in enumerate(context.program.statements, 1)}
        statements = statements_in(whole)
        self._read = {name for s in statements for name in s.arrays - {s.target.array}}
        # The 32-bit counters of the loops that are being written with one.
        self._counters: dict[str, str] = {}
        self.can_fail = any(map(_is_checked, statements))
        self.status = context.names.fresh("status")
        self.exit = context.names.fresh("done")

    def emit(self, block: Block) -> list[str]:
        if not self._context.dialect.hosted:
            return self._block(block, _Scope())
        label = self._context.names.fresh("stopped")
        return self._polls.around(self._block(block, _Scope(stop=label)), label)

    def declare(self, array: Array, *, per_thread: bool = False) -> list[str]:
        return self._storage.declare(array, per_thread=per_thread, read=array.name in self._read)

    def _block(self, block: Block, scope: _Scope) -> list[str]:
        lines: list[str] = []
        for item in block:
            match item:
                case For() if scope.sinks:
                    lines += self._stoppable(item, scope)
                case For():
                    emit = partial(self._stoppable, scope=scope)
                    lines += with_cells_held(self._context, item, emit)
                case If(condition, then, otherwise):
                    test = self._context.indices.condition(condition)
                    lines += branches(test, self._block(then, scope), self._block(otherwise, scope))
                case Gemm():
                    lines += self._gemm(item, scope)
                case Statement():
                    lines += self._statement(item, scope)
        return lines

    def _gemm(self, gemm: Gemm, scope: _Scope) -> list[str]:
        loops = self._loop(gemm.loops, scope)
        if any(name == gemm.statement.name for name, _ in scope.sinks):
            return ["/* No BLAS call: other threads or lanes update the same cells. */", *loops]
        return emit_gemm(self._context, gemm, loops)

    def _stoppable(self, loop: For, scope: _Scope) -> list[str]:
        """The loop. Its iterations poll if their scope has a `stop`, or else its strips may."""
        if scope.stop is None or is_brief(loop):
            return self._at_each_width(loop, replace(scope, stop=None))
        threads = loop.loop.threads is not None and not scope.threaded
        simd = loop.loop.vector and _simd_obstacle(loop, scope) is None
        polled = not (simd or has_short_iterations(loop))
        inside = scope if polled else replace(scope, stop=None)
        # A team cannot leave its loop, only skip the rest. With a reduction, that has no bound.
        if loop.loop.parts is not None or (polled and not (threads and loop.reductions)):
            return self._at_each_width(loop, inside)
        start = self._context.names.define(f"{loop.variable}_strip")
        strips, strip = in_strips(loop, start, strip_length(loop, threads=threads, polled=polled))
        lines = self._at_each_width(strip, replace(inside, integers=(*scope.integers, start)))
        return braced(self._head(strips), [self._polls.poll(scope.stop), *lines])

    def _at_each_width(self, loop: For, scope: _Scope) -> list[str]:
        if (fits := fits_narrow_counter(loop)) is None or loop.loop.vector:
            return self._loop(loop, scope)
        self._counters[loop.variable] = self._context.names.fresh(f"{loop.variable}_32")
        narrow = self._loop(loop, scope)
        del self._counters[loop.variable]
        return branches(self._context.indices.condition(fits), narrow, self._loop(loop, scope))

    def _loop(self, loop: For, scope: _Scope) -> list[str]:
        threads = loop.loop.threads is not None and not scope.threaded
        obstacle = _simd_obstacle(loop, scope) if loop.loop.vector else None
        simd = loop.loop.vector and obstacle is None
        notes = [f"/* No SIMD lanes: {obstacle}. */"] if obstacle else []
        if loop.loop.threads is not None and not threads:
            notes.append("/* Parallel, but the threads are already at work on an outer loop. */")
        if simd and not (threads or scope.sinks) and (dtype := vector_type(loop, self._context)):
            return notes + self._in_vectors(loop, dtype)
        if threads and (worth := self._is_worth_threads(loop)) and not _has_loops(loop.body):
            # Even an OpenMP region that starts no threads costs as much as a short loop.
            alone = replace(loop, loop=replace(loop.loop, threads=None))
            shared = self._concurrent(loop, scope, threads=True, simd=simd)
            return branches(worth, notes + shared, self._loop(alone, scope))
        # A nest that is parallel throughout passes over its memory once, and waits only for that.
        repeats = not (threads or scope.sinks or all(e.loop.concurrent for e in scope.around))
        if simd and repeats and (start := aligned_start(self._context, loop)):
            return notes + self._aligned(loop, scope, start)
        if threads or simd:
            return notes + self._concurrent(loop, scope, threads=threads, simd=simd)
        if loop.loop.unroll > 1:
            notes.append(f"#pragma GCC unroll {min(loop.loop.unroll, _MOST_UNROLLING)}")
        head = self._head(loop, named_end=loop.loop.unroll > 1)
        return notes + braced(head, [BARRIER] * has_chain(loop) + self._iteration([loop], scope))

    def _in_vectors(self, loop: For, dtype: DType) -> list[str]:
        context, name = self._context, self._context.names.of(loop.variable)
        macro, lanes = context.dialect.vector(dtype)
        first, last = map(context.indices.affine, (loop.first, loop.last))
        head = f"for ({context.index_type} {name} = {first}; {name} <= {last}; {name} += {lanes})"
        statement = vector_statement(loop, macro, Evaluation(context, fail="", wraps=True).value)
        return ["#pragma GCC unroll 32", *braced(head, [statement])]

    def _aligned(self, loop: For, scope: _Scope, start: Text) -> list[str]:
        name = self._context.names.define(f"{loop.variable}_aligned")
        peeled = replace(loop, last=var(name) - 1)
        return [
            f"const {self._context.index_type} {name} = {start};",
            *braced(self._head(peeled), self._iteration([peeled], scope)),
            *self._concurrent(replace(loop, first=var(name)), scope, threads=False, simd=True),
        ]

    def _is_worth_threads(self, loop: For) -> str | None:
        """The test of the loop's `min_work`, if it has one."""
        if loop.loop.threads is None or loop.loop.threads.min_work is None:
            return None
        counts = trip_counts(loop)
        known = math.prod(max(count.constant, 1) for count in counts if count.is_constant)
        factors = (self._context.indices.affine(c).within(PRIMARY) for c in counts if c.terms)
        return f"{' * '.join((f'{known}.0', *factors))} >= {loop.loop.threads.min_work}"

    def _concurrent(self, loop: For, scope: _Scope, *, threads: bool, simd: bool) -> list[str]:
        plan = self._reductions.plan(loop, scope.sinks)
        if checked := any(map(_is_checked, statements_in(loop.body))):
            plan.clauses.append(f"reduction(max: {self.status})")
            if not scope.confined:
                plan.after.append(f"if ({self.status}) goto {self.exit};")
        nest = _collapsed(loop)
        sinks = {**scope.sinks, **plan.sinks}
        inside = replace(scope, threaded=scope.threaded or threads, confined=True, sinks=sinks)
        if scope.stop is None:
            lines = self._iteration(nest, inside)
        else:
            skip = self._context.names.fresh(f"{loop.variable}_skipped")
            lines = [*self._iteration(nest, replace(inside, stop=skip)), f"{skip}:;"]
            plan.after.insert(0, self._polls.poll(scope.stop))
        if threads and not (simd or sinks or checked):
            lines = self._outlined(lines, nest, scope)
        lines = [BARRIER] * (not simd and has_chain(nest[-1])) + lines
        for each in reversed(nest):
            lines = braced(self._head(each), lines)
        if threads:
            copied = self._scalars_only_read(loop)
            worth = self._is_worth_threads(loop) if _has_loops(loop.body) else None
            lines = in_a_team(
                self._context,
                lines,
                loop,
                plan,
                depth=len(nest),
                simd=simd,
                copied=copied,
                worth=worth,
            )
        else:
            dispensable = not (inside.threaded or plan.clauses)
            lines[:0] = self._context.dialect.simd(
                simd_directive(plan, len(nest)), dispensable=dispensable
            )
        lines += plan.after
        return braced("", plan.before + lines) if plan.before else lines

    def _outlined(self, lines: list[str], nest: list[For], scope: _Scope) -> list[str]:
        """An iteration's `lines`, in a function if it has loops and can take scalars by value."""
        context, body = self._context, nest[-1].body
        written = {statement.target.array for statement in statements_in(body)}
        shared = written & self._storage.scalars & context.program.array.keys()
        if shared or scope.private or not _has_loops(body):
            return lines
        integers = (*scope.integers, *(context.names.of(loop.variable) for loop in nest))
        known = context.as_parameter | {name: f"{context.index_type} {name}" for name in integers}
        used = identifiers("\n".join(lines))
        variables = {name: declared for name, declared in known.items() if name in used}
        return context.dialect.outlined(integers[-1], variables, lines)

    def _scalars_only_read(self, loop: For) -> list[str]:
        """Were these shared, the compiler would keep them in memory throughout."""
        statements = statements_in(loop.body)
        loops = (item for item in items((loop,)) if isinstance(item, For))
        own = {s.target.array for s in statements} | {a.name for f in loops for a in f.private}
        read = {name for statement in statements for name in statement.arrays} - own
        return sorted(map(self._context.names.of, read & self._storage.scalars))

    def _head(self, loop: For, *, named_end: bool = False) -> str:
        context, name = self._context, self._context.names.of(loop.variable)
        c_type = "int" if loop.variable in self._counters else context.index_type
        name = self._counters.get(loop.variable, name)
        last = loop.last + (loop.loop.parts or 1) - 1
        if loop.step < 0:
            symbol, end = ">=", last
        elif last.terms and last.is_linear and last.constant >= 0:
            symbol, end = "<=", last
        else:
            symbol, end = "<", shifted(last, 1)
        start, limit = f"{name} = {context.indices.affine(loop.first)}", context.indices.affine(end)
        if loop.variable in self._counters:
            limit = converted(c_type, limit)
        elif named_end and not end.is_constant:
            # gcc drops the pragma of a loop whose test has a branch in it.
            end_name = context.names.fresh(f"{name}_end")
            start, limit = f"{start}, {end_name} = {limit}", Text(end_name)
        sign = "+" if loop.step > 0 else "-"
        advance = f"{name}{sign * 2}" if abs(loop.step) == 1 else f"{name} {sign}= {abs(loop.step)}"
        return f"for ({c_type} {start}; {infix(Text(name), symbol, limit)}; {advance})"

    def _iteration(self, nest: list[For], scope: _Scope) -> list[str]:
        """The inside of the last of some perfectly nested loops."""
        with self._storage.iteration():
            return self._inside(nest, scope)

    def _inside(self, nest: list[For], scope: _Scope) -> list[str]:
        private = [array for loop in nest for array in loop.private]
        scope = replace(
            scope,
            around=(*scope.around, *nest),
            integers=(*scope.integers, *(self._context.names.of(loop.variable) for loop in nest)),
            private=scope.private | {array.name for array in private},
        )
        lines = [row for each in private for row in self.declare(each, per_thread=scope.threaded)]
        if scope.stop is not None:
            lines.insert(0, self._polls.poll(scope.stop))
        if counter := self._counters.get(variable := nest[-1].variable):
            lines.append(
                f"const {self._context.index_type} {self._context.names.of(variable)} = {counter};"
            )
        if nest[-1].loop.parts is not None:
            return lines + self._piece(nest[-1], scope)
        return lines + prefetches(self._context, scope.around) + self._block(nest[-1].body, scope)

    def _piece(self, loop: For, scope: _Scope) -> list[str]:
        """One of `parts` runs of the child's iterations: all as long, until there are no more."""
        (child,), parts, context = loop.body, loop.loop.parts, self._context
        assert isinstance(child, For)
        assert parts is not None
        sign, stride = (1 if child.step > 0 else -1), abs(child.step)
        trips = (child.last - child.first) * sign // stride + 1
        length = maximum((trips + parts - 1) // parts, 0) * stride
        share, start = (context.names.define(f"{child.variable}_{n}") for n in ("share", "start"))
        travelled = infix(Text(context.names.of(loop.variable)), "*", Text(share))
        offset = infix(context.indices.affine(child.first), "+" if sign > 0 else "-", travelled)
        last = (minimum if sign > 0 else maximum)(child.last, var(start) + (var(share) - 1) * sign)
        inside = replace(scope, integers=(*scope.integers, share, start))
        return [
            f"const {context.index_type} {share} = {context.indices.affine(length)};",
            f"const {context.index_type} {start} = {offset};",
            *self._stoppable(replace(child, first=var(start), last=last), inside),
        ]

    def _statement(self, statement: Statement, scope: _Scope) -> list[str]:
        leave = "break" if scope.confined else f"goto {self.exit}"
        fail = f"{{ {self.status} = {self._numbers[statement.name]}; {leave}; }}"
        wraps = self._context.program.language == "python" or statement.update is not None
        outer = Evaluation(self._context, fail, wraps)
        guard = None if statement.guard is None else outer.value(statement.guard)
        inner = outer.branch()
        lines = self._assignment(statement, inner, scope)
        lines = inner.lines + lines
        lines = outer.lines + (lines if guard is None else branches(guard, lines, []))
        if scope.confined and _is_checked(statement):
            return braced("do", lines, " while (0);")
        return lines

    def _is_callers(self, name: str) -> bool:
        array = self._context.program.array.get(name)
        return array is not None and array.role == "argument"

    def _assignment(self, statement: Statement, evaluation: Evaluation, scope: _Scope) -> list[str]:
        target, value = statement.target, statement.value
        if (sink := scope.sinks.get((statement.name, target.indices))) is not None:
            assert statement.update is not None
            monoid = Monoid.of(statement.update.op, target.dtype)
            at = evaluation.subscripts(target)
            return [
                row
                for minus, term in terms(statement)
                for row in self._reductions.deposit(
                    sink, monoid, target.array, at, evaluation.value(term), subtracted=minus
                )
            ]
        if statement.if_changed and self._is_callers(target.array):
            assert isinstance(value, Call)
            new = evaluation.named("candidate", target.dtype, evaluation.value(value.args[1]))
            return [improved(evaluation.value(target), value.op, new)]
        symbol = ""
        if isinstance(value, Call) and value.op in _COMPOUND and value.args[0] == target:
            form = INTRINSICS[value.op].c[target.dtype.kind]
            plain = self._context.values.is_plain(value.op, target.dtype, wraps=evaluation.wraps)
            if isinstance(form, Operator) and plain:
                symbol, value = form.symbol, value.args[1]
        right = evaluation.value(value)
        left = evaluation.value(target)
        return [
            f"(void){left};" if value == target and not symbol else f"{left} {symbol}= {right};"
        ]


def _simd_obstacle(loop: For, scope: _Scope) -> str | None:
    loops = [item for item in items((loop,)) if isinstance(item, For)]
    if any(inner.loop.concurrent for inner in loops[1:]):
        return "a loop inside this one is concurrent itself"
    # Compilers hoist such an array out of the loop, and clang's lanes then share it.
    if any(array.shape for array in loop.private):
        return "each would need an array of its own"
    if not all(fits_accumulators(loop, reduction) for reduction in loop.reductions):
        return "two of them could update one cell"
    own = {name for reduction in loop.reductions for name in reduction.statements}
    others = (s for s in statements_in(loop.body) if s.name not in own)
    if any(scope.sinks.get((s.name, s.target.indices)) == Locked() for s in others):
        return "they would update cells that other threads do"
    return None


def _collapsed(loop: For) -> list[For]:
    """The loop, and those merged into it as far as OpenMP can share them out as one."""
    nest = [loop]
    while nest[-1].loop.merged and len(nest[-1].body) == 1:
        (child,), (merged_child, *_) = nest[-1].body, nest[-1].loop.body
        # Where isl drops the child for having one iteration, what is found here is deeper.
        if not isinstance(child, For) or child.loop != merged_child or child.loop.concurrent:
            break
        if any(each.variable in child.first.names | child.last.names for each in nest):
            # Threads that take work as they go lose nothing by skipping the corners of a box.
            dynamic = loop.loop.threads is not None and loop.loop.threads.schedule != "static"
            return nest + _boxed(child, nest) if dynamic else nest
        nest.append(child)
    return nest


def _boxed(loop: For, around: list[For]) -> list[For]:
    """The loop with bounds that are the same in all iterations `around` it, if there are any."""
    if any(each.step != 1 for each in (*around, loop)) or loop.loop.parts is not None:
        return []
    first, last = (
        outer_bound(end, around, side) for end, side in ((loop.first, -1), (loop.last, 1))
    )
    if first is None or last is None:
        return []
    inside = (var(loop.variable) >= loop.first) & (var(loop.variable) <= loop.last)
    return [replace(loop, first=first, last=last, body=(If(inside, loop.body),))]
