"""How a generated loop runs. Loop generation copies the marks of the tree, and lowering refines
them until they say just what to print."""

from loopwright.ir.affine import Affine
from loopwright.ir.expr import Access, Expr
from loopwright.ir.frozen import frozen
from loopwright.ir.program import Array
from loopwright.ir.selection import Selection
from loopwright.ir.tree import Threads

# The operator of stores that are no updates, and that may only be split as a selection.
SELECTED = "selected"


@frozen
class Reduction:
    """Updates with one operator through which iterations of a concurrent loop meet.

    They are `isolated` if nothing else in the loop touches their cells, so that they may go to an
    accumulator that is added to the array afterwards. `shape`, where known, bounds their indices
    from above by functions of sizes, and then no index is negative.

    If they belong to a `selection`, they can be split without being reordered.
    """

    array: str
    op: str
    statements: frozenset[str]
    isolated: bool
    shape: tuple[Affine, ...] | None
    selection: Selection | None = None


@frozen
class Accumulator:
    """A scalar of which each thread or lane has a copy. At the end `op` combines them."""

    cell: Access
    op: str


@frozen
class Marks:
    """The first five are as in `tree.Loop`."""

    threads: Threads | None = None
    vector: bool = False
    unroll: int = 1
    merged: bool = False
    parts: int | None = None
    # Each iteration needs its own copy of these, and no value in them outlives it.
    private: tuple[Array, ...] = ()
    reductions: tuple[Reduction, ...] = ()

    # Only lowering sets the rest.
    accumulators: tuple[Accumulator, ...] = ()
    # Its iterations could run at once, whether or not they do.
    independent: bool = False
    # Its work, as a multiple of what pays for a team. Below 1, no threads are started.
    worth: Expr | None = None
    # Threads take its iterations in about so many chunks each.
    chunks: int | None = None
    # The compiler unrolls it.
    stays_rolled: bool = False
    # It counts in 32 bits.
    narrow: bool = False
    # Its one assignment is written with vector types.
    whole_vectors: bool = False

    @property
    def concurrent(self) -> bool:
        return self.threads is not None or self.vector

    @property
    def is_grouping(self) -> bool:
        return self.merged or self.parts is not None
