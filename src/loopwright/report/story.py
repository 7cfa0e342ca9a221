"""What a report tells of one kernel, as plain data."""

from dataclasses import dataclass
from typing import NamedTuple

from loopwright.ir.errors import ScheduleError
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode


@dataclass(frozen=True)
class Stage:
    """A step and the nest after it.

    With a `refusal` that is the nest before it, and `proposal` may be what it would have made.
    """

    step: str
    program: Program
    listing: str
    refusal: ScheduleError | None = None
    proposal: Program | None = None


class ShownCode(NamedTuple):
    text: str
    first_line: int = 1


class DependenceRow(NamedTuple):
    kind: str
    array: str
    source: str
    sink: str
    distance: str
    carrier: str | None


@dataclass(frozen=True)
class Story:
    """The first stage is the source, and `dependences` and `parallelism` are the source's."""

    fp: FpMode
    source: ShownCode
    output: ShownCode
    stages: tuple[Stage, ...]
    dependences: tuple[DependenceRow, ...]
    parallelism: dict[str, str | None]
    notes: tuple[str, ...]
