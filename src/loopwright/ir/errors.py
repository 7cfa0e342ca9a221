"""Places in the user's source, witnesses, and the errors that carry them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Self

from loopwright.ir.excerpt import underlined
from loopwright.ir.frozen import cached_property, frozen


@frozen
class Place:
    """A position in the user's file. Lines and columns count from 1; 0 is unknown."""

    file: str
    line: int = 0
    column: int = 0

    def __str__(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part)


@dataclass(frozen=True)
class Instance:
    """One execution of a statement, whose `text` has the `access` that matters."""

    statement: str
    iterators: dict[str, int]
    action: Literal["reads", "writes"]
    text: str
    place: Place
    access: str = ""


@dataclass(frozen=True)
class Witness:
    """The smallest case in which a step goes wrong: two instances and the cell they share."""

    array: str
    index: tuple[int, ...]
    params: dict[str, int]
    kind: Literal["flow", "anti", "output"]
    source: Instance
    sink: Instance

    @property
    def cell(self) -> str:
        return f"{self.array}[{', '.join(map(str, self.index))}]" if self.index else self.array

    @property
    def distance(self) -> dict[str, int]:
        """From the source to the sink, along each iterator that both have."""
        first, second = self.source.iterators, self.sink.iterators
        return {name: second[name] - at for name, at in first.items() if name in second}

    def excerpt(self) -> str:
        """The two source lines, with the accesses underlined."""
        rows: list[str] = []
        for each in (self.source, self.sink):
            at, is_read = each.place, each.action == "reads"
            if found := underlined(at.file, at.line, at.column, each.access, last=is_read):
                rows += [found[0]] * (found[0] not in rows)
                rows.append(f"{found[1]} {each.action} {self.cell}")
        return "\n".join(rows)

    def __str__(self) -> str:
        rows = [
            (
                f"{each.statement} ({os.path.basename(each.place.file)}:{each.place.line})",
                each.text,
                f"at {bindings(each.iterators)}" if each.iterators else "",
                f"{each.action:6} {self.cell}",
            )
            for each in (self.source, self.sink)
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@dataclass(frozen=True)
class Repair:
    """What makes a refused step legal, as the checker has confirmed: some lines of a script to
    apply first, or another `fp`."""

    steps: tuple[str, ...] = ()
    fp: str | None = None

    def __str__(self) -> str:
        return f'legal with fp="{self.fp}"' if self.fp else f"legal after {'; '.join(self.steps)}"


def bindings(values: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


@frozen
class Blocker:
    """Something in the source that cannot be compiled."""

    place: Place | None
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}" if self.place else self.reason


class LoopwrightError(Exception):
    """The base of every error that Loopwright raises."""

    def __init__(self, message: str, place: Place | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.place = place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class SourceError(LoopwrightError):
    """The input is malformed, or uses a construct that is not supported.

    `message` and `place` are those of the first of its `blockers`. It prints one on each line.
    """

    _others: tuple[Blocker, ...] = ()

    @property
    def blockers(self) -> tuple[Blocker, ...]:
        return tuple(dict.fromkeys((Blocker(self.place, self.message), *self._others)))

    def also(self, others: Iterable[Blocker]) -> Self:
        """List these too. It keeps its class, which may be that of an error of NumPy's."""
        self._others = (*self._others, *others)
        return self

    def __str__(self) -> str:
        return "\n".join(map(str, self.blockers))


class FallbackWarning(UserWarning):
    """Some statements of a jitted function run in CPython. `blockers` says which, and why."""

    def __init__(self, message: str, blockers: Iterable[Blocker] = ()) -> None:
        super().__init__(message)
        self.blockers = tuple(blockers)


class ScheduleError(LoopwrightError):
    """A step was refused, and changed nothing."""

    def __init__(
        self, message: str, place: Place | None = None, witness: Witness | None = None
    ) -> None:
        super().__init__(message, place)
        self.witness = witness
        self.find_repair: Callable[[], Repair | None] = lambda: None

    @cached_property
    def repair(self) -> Repair | None:
        """Searched for when it is first asked for, since most refusals are never read."""
        return self.find_repair()

    def __str__(self) -> str:
        parts = [super().__str__()]
        if self.witness is not None:
            parts.append(self.witness.excerpt())
            if any((gaps := self.witness.distance).values()):
                listed = ", ".join(f"{name}: {gap}" for name, gap in gaps.items())
                parts.append(f"The dependence distance is ({listed}).")
        if self.repair is not None:
            parts.append(f"The step is {self.repair}.")
        return "\n".join(filter(None, parts))

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message, self.place, self.witness), {"repair": self.repair}


class IllegalSchedule(ScheduleError):
    """The step changes what is computed. `witness` shows a small case."""

    witness: Witness


class UnprovenSchedule(ScheduleError):
    """The step may be legal, but a data-dependent access or the budget prevents the proof.

    In the first case, `witness` shows what the data could bring about.
    """


class NotApplicable(ScheduleError):
    """An unknown name, a bad argument, or loops of the wrong shape for the step."""


class CompileError(LoopwrightError):
    """The C toolchain failed or is missing."""


class ParallelWarning(UserWarning):
    """A `prange` under `parallel=True` runs on one thread."""


class WrapWarning(UserWarning):
    """A running total is kept in a narrow integer, as in CPython, and may wrap."""


class Unfit(ValueError):
    """Machine code cannot make this call, though the source might. Nothing has been written."""


class OutOfRoom(Unfit):
    """A list or a new array is longer than the call had room for."""


class Mismatch(LoopwrightError):
    """A differential test found a difference. `inputs` holds the arguments that show it."""

    def __init__(
        self, message: str, place: Place | None = None, inputs: dict[str, object] | None = None
    ) -> None:
        super().__init__(message, place)
        self.inputs = inputs or {}
