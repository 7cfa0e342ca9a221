"""What the passes share while they lower one kernel."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from loopwright.ir.code import Code, For, items
from loopwright.ir.compiler import Unasked
from loopwright.ir.frozen import cached_property
from loopwright.ir.names import fresh
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.lower.updates import updates_in_order

CACHE_LINE = 64


@dataclass(frozen=True)
class Destination:
    """Where the C is going."""

    # Python loads it, and runs it on whatever thread and stack.
    hosted: bool = False
    # It stands inside the user's function, so it can define none of its own.
    embedded: bool = False
    # The arrays whose rows may have gaps between their cells.
    strided: frozenset[str] = frozenset()
    # The sizes that the user's code keeps in an `int`.
    ints: frozenset[str] = frozenset()
    # The values of the sizes that the user's compiler sees as constants, such as macros.
    constants: Mapping[str, int] = field(default_factory=dict)
    # It takes the small or thin calls, beside which an allocation is dear.
    small_calls: bool = False
    # Python calls it at all sizes, since the kernel has no other version.
    is_only: bool = False
    # The program as the user wrote it, if their compiler will build the two side by side.
    source: Program | None = None
    # It only finds what a region will touch, for the tests before it.
    surveys: bool = False
    unasked: Unasked = Unasked.EXACT_VECTORS

    @property
    def stays_provable(self) -> bool:
        """Whether its text must be one that `opt --prove` can follow."""
        return not (self.hosted or self.surveys)


class Lowering:
    def __init__(
        self, program: Program, code: Code, destination: Destination, fp: FpMode = "strict"
    ) -> None:
        self.program, self.destination, self.fp = program, destination, fp
        loops = [item for item in items(code) if isinstance(item, For)]
        private = [array for loop in loops for array in loop.marks.private]
        self.arrays = program.array | {array.name: array for array in private}
        # Every name so far, with the user's first.
        self.names = dict.fromkeys(
            (
                *program.parameters,
                *program.array,
                *(size.name for size in program.sizes),
                *(loop.iterator for loop in loops),
                *self.arrays,
            )
        )
        self._labels: set[str] = set()
        # The scalar that tells which statement failed a check, once there is a check.
        self.status: str | None = None

    @property
    def runs_for_python(self) -> bool:
        """Whether it is a Python kernel that Python loads, and so no C of the user's rivals it."""
        return self.destination.hosted and self.program.language == "python"

    @cached_property
    def in_order(self) -> set[str]:
        """The updates whose terms come in the source's order, and so overflow only where its do."""
        source = self.destination.source
        return updates_in_order(source, self.program) if source else set()

    def fresh(self, wanted: str) -> str:
        self.names[name := fresh(wanted, self.names)] = None
        return name

    def label(self, wanted: str) -> str:
        self._labels.add(label := fresh(wanted, self._labels))
        return label

    def is_argument(self, name: str) -> bool:
        return name in self.arrays and self.arrays[name].role == "argument"
