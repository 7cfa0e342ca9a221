"""How much a differential test has compared, and whether that is enough to pass."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from loopwright.ir.errors import bindings
from loopwright.ir.program import Program
from loopwright.testing.coverage import Coverage
from loopwright.testing.inputs import Inputs
from loopwright.testing.outcome import Outcome, computed
from loopwright.testing.sizes import Sizing

FEWEST_VALUES = 8


@dataclass(frozen=True)
class TestReport:
    """What a differential test that found no difference has shown.

    `cells` counts the finite values that were computed and compared, and `largest` has the most
    that each size was. `doubt` says why the test proves too little, if that is so. `skipped`
    counts the inputs on which the original has no one result.
    """

    __test__ = False

    inputs: int
    cells: int
    largest: dict[str, int]
    exact: bool
    doubt: str | None
    skipped: int = 0
    # The doubt is that a call never ended.
    unfinished: bool = False
    note: str = ""
    # The inputs on which the original did not end, and how far the others got.
    endless: int = 0
    coverage: str = ""

    def __str__(self) -> str:
        sizes = f", up to {bindings(self.largest)}" if self.largest else ""
        inputs, values = counted(self.inputs, "input") + sizes, counted(self.cells, "value")
        if self.doubt:
            text = f"inconclusive: {self.doubt}; compared {values} on {inputs}"
        else:
            verdict = "bit-identical" if self.exact else "equal within rounding"
            text = f"{verdict} on {inputs}, at 1, 2 and 5 threads ({values})"
        text += f", {self.note}" * bool(self.note)
        text += f"; {self.coverage}" * bool(self.coverage)
        if self.endless:
            text += f"; skipped {counted(self.endless, 'input')} on which the original does not end"
            text += " soon"
        if self.skipped:
            why = "undefined" if self.exact else "undefined or unstable"
            text += f"; skipped {counted(self.skipped, 'input')} on which the original is {why}"
        return text


class Tally:
    """The inputs on which two versions have agreed so far."""

    def __init__(self, program: Program, size_names: Sequence[str], *, exact: bool) -> None:
        self._has_loops = any(statement.iterators for statement in program.statements)
        self._size_names, self._exact = size_names, exact
        self.sizings: list[Sizing] = []
        self.skipped = self.endless = 0
        self._coverage = Coverage(program)
        # Whether an input that gives the loops room was interpreted.
        self._is_watched = False
        self._changed: Counter[str] = Counter()
        self._finite: Counter[str] = Counter()
        # What each output was where it was one value, and the outputs that were ever several.
        self._samples: defaultdict[str, set[bytes]] = defaultdict(set)
        self._wide: set[str] = set()

    def add(self, sizing: Sizing, inputs: Inputs, expected: Outcome) -> None:
        self.sizings.append(sizing)
        if expected.coverage and not expected.refused:
            self._coverage.add(expected.coverage)
            self._is_watched |= min(sizing.knobs.values(), default=2) >= 2
        for name, new in ({} if expected.refused else computed(inputs, expected)).items():
            finite = new[np.isfinite(new)]
            self._changed[name] += new.size
            self._finite[name] += finite.size
            if finite.size == 1:
                self._samples[name].add(finite.tobytes())
            elif finite.size:
                self._wide.add(name)

    @property
    def values(self) -> int:
        """A lone result that is the same on every input, as of a search that never hits, is one."""
        return sum(
            count if name in self._wide or len(self._samples[name]) > 1 else min(count, 1)
            for name, count in self._finite.items()
        )

    def report(self, unfinished: str | None = None) -> TestReport:
        """`unfinished` says what cut the test short."""
        largest = {
            name: max(sizing.knobs[name] for sizing in self.sizings)
            for name in self._size_names
            if self.sizings
        }
        inputs, doubt = len(self.sizings), unfinished or self._doubt()
        report = TestReport(
            inputs, self.values, largest, self._exact, doubt, self.skipped, bool(unfinished)
        )
        coverage = "" if self._coverage.is_trivial else str(self._coverage)
        return replace(report, endless=self.endless, coverage=coverage)

    def _doubt(self) -> str | None:
        if not self._changed.total():
            return "no input was found on which the kernel computes anything"
        if hollow := [name for name in +self._changed if not self._finite[name]]:
            return f"only NaN or infinity came out in {', '.join(hollow)}, which proves nothing"
        if self._has_loops and all(each.work <= each.busy for each in self.sizings):
            return "no loop ran more than once"
        if self._is_watched and self._coverage.is_trivial:
            return "no loop that the data end ran more than once"
        if self.values < min(FEWEST_VALUES, self._finite.total()):
            return "the result is the same on every input"
        return "too little was computed" if self.values < FEWEST_VALUES else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
