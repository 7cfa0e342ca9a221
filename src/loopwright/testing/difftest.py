"""Differential testing: run two versions of a kernel on generated inputs, and compare."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from loopwright.codegen.library import threads
from loopwright.codegen.loader import load
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import Mismatch, bindings
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Extent, Program
from loopwright.ir.tree import Leaf, Node
from loopwright.ir.types import FpMode
from loopwright.testing.defensive import defensive, leads
from loopwright.testing.inputs import FAMILIES, Family, Inputs, generate
from loopwright.testing.interpreter import interpret
from loopwright.testing.outcome import Outcome, difference, evidence, observe, rounding_tolerance
from loopwright.testing.sizes import Sizer, Sizing, largest_tile

Function = Callable[..., Any]

THREAD_COUNTS = (1, 2, 5)
# Statement instances in one call.
_INTERPRETED_WORK = 6_000
_COMPILED_WORK = 200_000_000
_LARGE_SAMPLES = 3


@dataclass(frozen=True)
class TestReport:
    """What a differential test that found no difference has shown.

    `cells` counts the finite values that were computed and compared. `doubt` says why the test
    proves nothing about some output, if that is so.
    """

    __test__ = False

    inputs: int
    cells: int
    largest: dict[str, int]
    exact: bool
    doubt: str | None

    def __str__(self) -> str:
        if self.doubt:
            return f"inconclusive: {self.doubt}"
        sizes = f", up to {bindings(self.largest)}" if self.largest else ""
        return (
            f"{'bit-identical' if self.exact else 'equal within rounding'} on {self.inputs} inputs"
            f"{sizes}, at 1, 2 and 5 threads ({self.cells:,} values)"
        )


def difftest(
    kernel: Kernel, scheduled: Program, fp: FpMode, standard: Function | None = None
) -> TestReport:
    """Compare compiled `scheduled` with the kernel. Raises Mismatch on a difference."""
    reference = Reference(kernel, standard=standard)
    return reference.compare(load(always_threaded(scheduled), fp), fp, largest_tile(scheduled))


def always_threaded(program: Program) -> Program:
    """Without `min_work`, which would keep small tests from ever starting threads."""

    def eager(node: Node) -> Node:
        if isinstance(node, Leaf):
            return node
        how = node.threads and replace(node.threads, min_work=node.threads.min_work and 1)
        return replace(node, threads=how, body=tuple(map(eager, node.body)))

    return replace(program, body=tuple(map(eager, program.body)))


class Reference:
    """A kernel as its author wrote it, and inputs that suit it.

    If there is a `standard`, its results are the right ones, and nothing is interpreted.
    """

    def __init__(
        self, kernel: Kernel, fp: FpMode = "strict", standard: Function | None = None
    ) -> None:
        self._kernel, self._fp, self._standard = kernel, fp, standard
        self._source = program_of(kernel)
        self.program = defensive(self._source)
        self.leads = leads(self._source)
        self.sizer = Sizer(self.program)
        # C has no names for the lengths of arrays.
        lengths = {size.name for size in self.program.sizes if isinstance(size.value, Extent)}
        hidden = lengths if self._source.language == "c" else set()
        self.size_names = [name for name in self.sizer.knobs if name not in hidden]

    @cached_property
    def compiled(self) -> Function:
        """The user's own text for C, and the unscheduled loops for Python."""
        return self._built(optimised=False)

    @cached_property
    def baseline(self) -> Function:
        """The same, as fast as the compiler can make it."""
        return self._built(optimised=True)

    def _built(self, *, optimised: bool) -> Function:
        if self._source.language == "c":
            from loopwright.testing.c_reference import original

            return original(self._kernel, self._fp, optimised=optimised)
        return load(self._source, self._fp)

    @cached_property
    def _compiled_defensively(self) -> Function:
        return load(self.program, self._fp)

    def compare(self, candidate: Function, fp: FpMode, tile: int) -> TestReport:
        changed: Counter[str] = Counter()
        finite: Counter[str] = Counter()
        tested = []
        for number, sizing in enumerate(self._sizings(tile)):
            # Reordered sums of many signed terms cancel, and no tolerance suits those.
            calm = fp != "strict" and sizing.work > _INTERPRETED_WORK
            inputs, expected = self.suitable(sizing, FAMILIES[calm or number % 2 :], number)
            if expected.refused and self._source.language == "c":
                continue
            tolerance = 0.0 if fp == "strict" else rounding_tolerance(self.program, sizing.work)
            for count in THREAD_COUNTS:
                with threads(count):
                    actual = observe(candidate, inputs, self.leads)
                if fault := difference(expected, actual, tolerance):
                    setting = f"{count} thread{'s' * (count > 1)}"
                    raise self._mismatch("the new code differs", fault, sizing, inputs, setting)
            tested.append(sizing)
            if not expected.refused:
                for name, (cells, good) in evidence(inputs, expected).items():
                    changed[name] += cells
                    finite[name] += good
        largest = self.named(max(tested, key=lambda sizing: sizing.work)) if tested else {}
        doubt = _doubt(changed, finite)
        return TestReport(len(tested), finite.total(), largest, fp == "strict", doubt)

    def suitable(
        self, sizing: Sizing, families: tuple[Family, ...], seed: int = 0
    ) -> tuple[Inputs, Outcome]:
        """Inputs of the first family whose outputs are all finite, or else of the best one."""
        tried = []
        for family in families:
            inputs = generate(self.program, sizing, family, seed)
            outcome = self._expected(sizing, inputs)
            counts = evidence(inputs, outcome).values()
            finite = sum(good for _, good in counts)
            sound = not outcome.refused and all(cells == good for cells, good in counts)
            if sound and (finite or not sizing.work):
                return inputs, outcome
            tried.append(((not outcome.refused, finite), inputs, outcome))
        return max(tried, key=lambda each: each[0])[1:]

    def named(self, sizing: Sizing) -> dict[str, int]:
        """The sizes that the kernel's author would recognise."""
        return {name: sizing.knobs[name] for name in self.size_names}

    def _sizings(self, tile: int) -> Iterator[Sizing]:
        rng = random.Random(0)
        sizings = list(self.sizer.small(rng, _INTERPRETED_WORK))
        large = self.sizer.large(rng, max(2 * tile + tile // 3, 40), _COMPILED_WORK)
        sizings += [sizing for _, sizing in zip(range(_LARGE_SAMPLES), large, strict=False)]
        # A kernel of constant size has one sizing, which is then tried with two kinds of data.
        seen: Counter[tuple[int, ...]] = Counter()
        for sizing in sizings:
            seen[key := tuple(sizing.knobs.values())] += 1
            if seen[key] <= 2:
                yield sizing

    def _expected(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        if self._standard is not None:
            return observe(self._standard, inputs, self.leads)
        small = sizing.work <= _INTERPRETED_WORK
        if self._source.language == "python":
            return observe(partial(interpret, self.program) if small else self.compiled, inputs)
        modelled = observe(
            partial(interpret, self.program) if small else self._compiled_defensively, inputs
        )
        if modelled.refused:
            return modelled
        outcome = observe(self.compiled, inputs, self.leads)
        # The original refuses sizes that do not fit its own fixed arrays.
        if (
            not outcome.refused
            and self._fp == "strict"
            and (fault := difference(outcome, modelled))
        ):
            subject = "Loopwright's reading of the region differs"
            raise self._mismatch(subject, fault, sizing, inputs, "no schedule")
        return outcome

    def _mismatch(
        self, subject: str, fault: str, sizing: Sizing, inputs: Inputs, setting: str
    ) -> Mismatch:
        context = " and ".join(filter(None, (bindings(self.named(sizing)), setting)))
        message = f"{subject} from the original {self._source.name}: with {context}, {fault}"
        return Mismatch(message, self._source.place, inputs.arguments)


def _doubt(changed: Counter[str], finite: Counter[str]) -> str | None:
    if not changed.total():
        return "no input was found on which the kernel computes anything"
    if hollow := [name for name in +changed if not finite[name]]:
        return f"only NaN or infinity came out in {', '.join(hollow)}, which proves nothing"
    return None
