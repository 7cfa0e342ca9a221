"""What the checker raises: the facts of a refusal, with no wording."""

from dataclasses import dataclass
from enum import Enum, auto

from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Access
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Loop
from loopwright.ir.types import FpMode
from loopwright.poly.sharing import Conflict
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.fragments import Group
from loopwright.verify.span import Span


class Violation(Exception):
    """A check has failed."""


class Flaw(Enum):
    # Instances
    DUPLICATE_STATEMENT = auto()
    DUPLICATE_ARRAY = auto()
    MISPLACED_LEAF = auto()
    VARYING_SHAPE = auto()
    SHADOWED_NAME = auto()
    UNKNOWN_NAME = auto()
    WRONG_TYPE = auto()
    LOST_COMPARISON = auto()
    UNBOUNDED_DOMAIN = auto()
    ALIASED_LOOKUPS = auto()
    MERGED_INSTANCES = auto()
    MISSING_INSTANCES = auto()
    REPEATED_INSTANCES = auto()
    # Dataflow
    BAD_ORIGIN = auto()
    OTHER_EXPRESSION = auto()
    UNSAFE_SPECULATION = auto()
    LOST_GUARD = auto()
    LIVE_ARRAY_DROPPED = auto()
    LONG_COPY_CHAIN = auto()
    MISCOUNTED_TERM = auto()
    # Bounds, stores and exceptions
    OTHER_INTERFACE = auto()
    UNDECLARED_ACCESS = auto()
    OUT_OF_BOUNDS = auto()
    ADDED_STORE = auto()
    INCOMPLETE_MASK = auto()
    MASKED_VALUE = auto()
    LOST_EXCEPTION = auto()
    # Marks and axes
    BAD_COUNT = auto()
    BAD_CHOICE = auto()
    EMPTY_LOOP = auto()
    MERGED_PARTS = auto()
    BROKEN_GROUPING = auto()
    INEXACT_BLAS = auto()
    NO_PRODUCT = auto()
    OPAQUE_REORDERED = auto()
    # Exits and scops
    DYNAMIC_SHAPE = auto()
    EXPANDED_CONTROL = auto()
    MOVED_COUNTER = auto()
    OUTSIDE_COUNTER = auto()
    LOST_CONTROL = auto()
    UNGOVERNED_BY_EXIT = auto()
    UNGOVERNED_BY_BOUND = auto()
    GROUPED_DYNAMIC_LOOP = auto()
    CONCURRENT_OPEN_LOOP = auto()
    SHARED_LOCAL = auto()


@dataclass(eq=False)
class Defect(Violation):
    """A flaw that shows in one place, with whichever of these it concerns."""

    flaw: Flaw
    statement: Statement | None = None
    loop: Loop | None = None
    access: Access | None = None
    array: str | None = None
    # Another name that is at fault, or a field of the loop and its value.
    name: str | None = None
    value: object = None
    cause: NotApplicable | None = None


@dataclass(eq=False)
class CarriedConflict(Violation):
    """A loop carries conflicts, against its mark or, if it `is_claim`, against its declared axis.

    Updates that commute under `fp` are not among them.
    """

    program: Program
    loop: Loop
    conflicts: tuple[Conflict, ...]
    fp: FpMode | None
    is_claim: bool = False


@dataclass(eq=False)
class ChangedValue(Violation):
    """Some read would get another value, whichever of `groups` commutes.

    If only the order has changed, it is a read of `array`, whose `reversed` conflicts are to blame.
    """

    correspondence: Correspondence
    span: Span
    groups: tuple[Group, ...]
    array: str | None = None
    reversed: tuple[Conflict, ...] = ()
