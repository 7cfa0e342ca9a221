"""The public face of scheduling: one thin, typed method for each step."""

from __future__ import annotations

import copy
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import loopwright.schedule.steps  # noqa: F401 (registers them)
from loopwright.explain.refusals import explained
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.choice import When
from loopwright.ir.errors import NotApplicable
from loopwright.ir.process import NO_FORK, deep
from loopwright.ir.program import Program, Version
from loopwright.ir.target import Target
from loopwright.ir.types import FpMode
from loopwright.schedule.dependences import Dependence, dependences, parallelism
from loopwright.schedule.formula import traced
from loopwright.schedule.listing import listing
from loopwright.schedule.log import Log, StepCall, make_call
from loopwright.schedule.registry import STEPS
from loopwright.schedule.script import parse_script, run_script
from loopwright.schedule.state import State, advance
from loopwright.verify.checker import Proven, start

if TYPE_CHECKING:
    from loopwright.testing.tally import TestReport


@lru_cache(256)
def _first_state(program: Program, fp: FpMode) -> State:
    with explained(program, fp):
        return State(start(program, fp))


class Schedule:
    """A kernel and the order in which it will run.

    Each step is checked before it takes effect, and one that is refused changes nothing. Steps
    return the names of what they create. docs/steps.md has an example of each.
    """

    @deep
    def __init__(
        self, kernel: Kernel, *, fp: FpMode = "strict", target: Target | None = None
    ) -> None:
        if fp not in typing.get_args(FpMode):
            raise NotApplicable(f'`fp` is "strict", "fma" or "fast", not {fp!r}')
        if not isinstance(target, Target | None):
            raise TypeError(f"`target` is an lw.Target, not {target!r}")
        self._kernel = kernel
        self._target = target
        self._state = _first_state(program_of(kernel), fp)
        self._log = Log()
        self._versions: tuple[Version, ...] = ()
        self._notes: tuple[str, ...] = ()

    @property
    def kernel(self) -> Kernel:
        return self._kernel

    @property
    def fp(self) -> FpMode:
        return self._state.proven.fp

    @property
    def target(self) -> Target:
        return self._target or Target.host()

    @property
    def log(self) -> Log:
        """The steps so far. `str(log)` is a script that gives the same C on a fresh schedule."""
        return self._log

    @property
    def notes(self) -> tuple[str, ...]:
        """What `lw.optimize` did to each nest, and what stopped it elsewhere."""
        return self._notes

    @property
    def _proven(self) -> Proven:
        return self._state.whole.proven

    @property
    def _program(self) -> Program:
        program = self._proven.program
        return replace(program, versions=self._versions) if self._versions else program

    def _start_again(self, when: When, call: StepCall) -> None:
        first = _first_state(program_of(self._kernel), self.fp)
        program = self._proven.program
        self._versions += (Version(when, program, program == first.proven.program),)
        self._state, self._log = first, Log(self._log, call)

    @deep
    def _call(self, call: StepCall) -> Any:
        if (step := STEPS[call.step]).search:
            with self.transaction():
                return step.function(self, *call.args, **dict(call.keywords))
        self._state, result = advance(self._state, call)
        self._log = Log(self._log, call)
        return result

    def _step(self, step: str, *args: Any, **keywords: Any) -> Any:
        return self._call(make_call(step, args, keywords))

    @deep
    def apply(self, script: str | Log) -> None:
        """Apply a script, or another schedule's log, whole or not at all."""
        with self.transaction():
            if isinstance(script, Log):
                for call in script:
                    self._call(call)
            else:
                list(run_script(parse_script(script), self._call))

    def fork(self) -> Schedule:
        """An independent copy. Separate forks may be used from separate threads."""
        return copy.copy(self)

    @contextmanager
    def transaction(self) -> Iterator[Schedule]:
        """Undo the steps of the block if it raises."""
        saved = self._state, self._log, self._versions
        try:
            yield self
        except BaseException:
            self._state, self._log, self._versions = saved
            raise

    @deep
    def __str__(self) -> str:
        return listing(self._proven.program)

    def __repr__(self) -> str:
        return f"<schedule of {self._program.name}, {len(self._log)} steps>"

    @deep
    def _repr_html_(self) -> str:
        """For notebooks: the nest beside a plot of its iterations."""
        with NO_FORK:
            from loopwright.report.page import card
            from loopwright.report.story import Stage

        return card(program_of(self._kernel), Stage("", self._proven.program, str(self)))

    @deep
    def dependences(self) -> list[Dependence]:
        """The pairs of statements that touch one cell, by the loop that orders them."""
        return dependences(self._proven.program)

    @deep
    def parallelism(self) -> dict[str, str | None]:
        """For each loop, None if it could take threads, and otherwise why not."""
        return parallelism(self._proven)

    @deep
    def to_c(self) -> str:
        """The kernel as a C function."""
        with NO_FORK:
            from loopwright.emit.function import emit_function

        return emit_function(self._program, self.fp, str(self._log))

    @deep
    def compile(self) -> Callable[..., Any]:
        """The compiled kernel, called like the original function."""
        with NO_FORK:
            from loopwright.runtime.loader import load

        compiled = load(self._program, self.fp, str(self._log))
        compiled.defaults, compiled.original = self._kernel._defaults, self._kernel._original
        return compiled

    def difftest(self, *, sizes: Mapping[str, int] | None = None) -> TestReport:
        """Compare the compiled kernel with the original, and raise Mismatch on a difference.

        `sizes` fixes some of the sizes, by name.
        """
        with NO_FORK:
            from loopwright.testing.difftest import difftest

        report = deep(difftest)(self._kernel, self._program, self.fp, sizes=sizes or {})
        if report.doubt:
            warnings.warn(str(report), stacklevel=2)
        return report

    def version(self, when: str) -> None:
        """Keep the steps so far for calls whose sizes meet a test, and start again."""
        self._step("version", when)

    def focus(self, first: str, last: str) -> None:
        """Let the steps that follow see only the siblings from `first` to `last`, as a kernel."""
        self._step("focus", first, last)

    def unfocus(self) -> None:
        """Put back what the last `focus` took out."""
        self._step("unfocus")

    def split(
        self, loop: str, factor: int | None = None, *, nparts: int | None = None
    ) -> tuple[str, str]:
        """Strip-mine a loop. Gives the outer and the inner loop."""
        return cast("tuple[str, str]", self._step("split", loop, factor, nparts=nparts))

    def tile(
        self, loops: Sequence[str], sizes: Sequence[int]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Cut a nest into rectangular tiles. Gives the tile loops and the point loops."""
        return cast("tuple[tuple[str, ...], tuple[str, ...]]", self._step("tile", loops, sizes))

    def merge(self, outer: str, inner: str) -> str:
        """Make two nested loops one."""
        return str(self._step("merge", outer, inner))

    def reorder(self, *loops: str) -> None:
        """Put nested loops in a new order, outermost first."""
        self._step("reorder", *loops)

    def permute(self, loops: Sequence[str], to: str | Callable[..., Any]) -> tuple[str, ...]:
        """Run a nest in the order of a one-to-one quasi-affine map. Gives the new loops."""
        text = traced(to, len(loops)) if callable(to) and isinstance(loops, Sized) else to
        return cast("tuple[str, ...]", self._step("permute", loops, text))

    def swap(self, *nodes: str) -> None:
        """Put sibling loops and statements in a new order."""
        self._step("swap", *nodes)

    def blend(self, loop: str) -> None:
        """Unroll a loop of constant length, and interleave its copies."""
        self._step("blend", loop)

    def fuse(self, first: str, second: str) -> str:
        """Join two loops in a row."""
        return str(self._step("fuse", first, second))

    def fission(self, loop: str, after: str) -> tuple[str, str]:
        """Part a loop after one of the nodes in it."""
        return cast("tuple[str, str]", self._step("fission", loop, after))

    def cut(self, loop: str, at: str | int) -> tuple[str, str]:
        """Part a loop's range. Gives the loop below `at`, and the rest."""
        return cast("tuple[str, str]", self._step("cut", loop, at))

    def skew(self, inner: str, outer: str, factor: int = 1) -> None:
        """Add `factor` times the outer iterator to the inner one."""
        self._step("skew", inner, outer, factor)

    def shift(self, loop: str, by: int | str) -> None:
        """Add a number, or an affine expression of sizes, to a loop's iterator."""
        self._step("shift", loop, by)

    def reverse(self, loop: str) -> None:
        """Run a loop from its last iteration to its first."""
        self._step("reverse", loop)

    def pluto_fuse(self, first: str, second: str) -> tuple[str, int]:
        """Search for a way to fuse two nests. Gives the loop, and how many are parallel."""
        return cast("tuple[str, int]", self._step("pluto_fuse", first, second))

    def pluto_permute(self, loop: str) -> tuple[str, int]:
        """Search for an order with parallel loops outermost. Gives the loop, and their number."""
        return cast("tuple[str, int]", self._step("pluto_permute", loop))

    def reschedule(self, isl_map: str) -> tuple[str, ...]:
        """Take a whole order in isl's notation. Gives the new loops."""
        return cast("tuple[str, ...]", self._step("reschedule", isl_map))

    def parallelize(
        self,
        loop: str,
        *,
        schedule: str = "static",
        chunk: int | None = None,
        min_work: int | None = None,
    ) -> None:
        """Share a loop's iterations among OpenMP threads."""
        self._step("parallelize", loop, schedule=schedule, chunk=chunk, min_work=min_work)

    def parallelize_as(self, nest: str, reference: str, array: str) -> None:
        """Share `nest` out so that threads keep the parts of `array` they have in `reference`."""
        self._step("parallelize_as", nest, reference, array)

    def vectorize(self, loop: str) -> None:
        """Run a loop's iterations in SIMD lanes."""
        self._step("vectorize", loop)

    def unroll(self, loop: str, factor: int | None = None) -> None:
        """Write out `factor` iterations in a row, or all of them."""
        self._step("unroll", loop, factor)

    def separate_tail(self, loop: str | None = None) -> None:
        """Part a loop over tiles, or every such loop, into full tiles and partial ones."""
        self._step("separate_tail", loop)

    def as_matmul(self, loop: str) -> None:
        """Make the matrix product in a nest a BLAS call. It needs fp="fast"."""
        self._step("as_matmul", loop)

    def isolate(self, node: str, loops: Sequence[str]) -> None:
        """Copy a node: `node@0` runs when `loops` run in full, and `node@1` otherwise."""
        self._step("isolate", node, loops)

    def specialize(self, node: str, condition: str) -> None:
        """Copy a node: `node@0` runs where a condition on the loops around it holds."""
        self._step("specialize", node, condition)

    def wrap(self, loop: str, positions: Sequence[Sequence[str]]) -> tuple[str, ...]:
        """Put new loops around a loop, given as `[statement, "formula, ..."]` pairs."""
        return cast("tuple[str, ...]", self._step("wrap", loop, positions))

    def distribute(self, loop: str, groups: Sequence[Sequence[str]]) -> tuple[str, ...]:
        """Give each group of statements its own copy of a loop, in the order of the groups."""
        return cast("tuple[str, ...]", self._step("distribute", loop, groups))

    def pack(self, node: str, operand: str, loops: Sequence[str]) -> str:
        """Compute an operand before a node, laid out as `loops` run through it. Gives the local."""
        return str(self._step("pack", node, operand, loops))

    def pad(self, loop: str, loops: Sequence[str]) -> None:
        """Let the short `loops` inside a loop run in full, on cells of locals that nobody reads."""
        self._step("pad", loop, loops)

    def cache(self, node: str, array: str) -> str:
        """Let a node work on a local copy of what it touches of an array. Gives its name."""
        return str(self._step("cache", node, array))

    def cache_reduction(self, node: str, array: str) -> str:
        """Let a node reduce into a local, and that into the array. Gives its name."""
        return str(self._step("cache_reduction", node, array))

    def set_mem_type(self, array: str, memory: str) -> None:
        """Keep a local on the "stack" or on the "heap"."""
        self._step("set_mem_type", array, memory)

    def var_split(self, array: str, dim: int, factor: int) -> None:
        """Cut a dimension of a local into blocks."""
        self._step("var_split", array, dim, factor)

    def var_merge(self, array: str, dim: int) -> None:
        """Join dimensions `dim` and `dim + 1` of a local."""
        self._step("var_merge", array, dim)

    def var_reorder(self, array: str, order: Sequence[int]) -> None:
        """Put the dimensions of a local in a new order."""
        self._step("var_reorder", array, order)

    def var_skew(self, array: str, dim: int, by: int, factor: int = 1) -> None:
        """Add a multiple of one subscript of a local to another."""
        self._step("var_skew", array, dim, by, factor)

    def var_unsqueeze(self, array: str, dim: int) -> None:
        """Give a local a dimension of extent one."""
        self._step("var_unsqueeze", array, dim)

    def var_squeeze(self, array: str, dim: int) -> None:
        """Drop a local's dimension of extent one."""
        self._step("var_squeeze", array, dim)

    def inline(self, array: str) -> None:
        """Recompute a local wherever it is read."""
        self._step("inline", array)

    def auto_inline(self, kind: str) -> list[str]:
        """Inline the "elementwise", "broadcast" or "injective" locals. Gives their names."""
        return list(self._step("auto_inline", kind))

    def expand(self, array: str, loop: str) -> str:
        """Give a local one copy for each iteration of a loop. Gives the name of the copies."""
        return str(self._step("expand", array, loop))

    def prune(self, node: str) -> None:
        """Drop the instances in a node whose results nothing reads."""
        self._step("prune", node)

    def contract(self, array: str) -> None:
        """Shrink a local to the cells that are live at once."""
        self._step("contract", array)

    def compute_at(self, array: str, loop: str) -> str:
        """Compute what each iteration of a loop needs of a local inside it."""
        return str(self._step("compute_at", array, loop))
