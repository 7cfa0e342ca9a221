"""A region of a C file: where it is, how its program's names are spelled, and what it assumes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from loopwright.ir.affine import TRUE, Affine, Condition
from loopwright.ir.program import Program
from loopwright.ir.types import DType


class Subscript(Enum):
    """A step into an array, or through a pointer that may lead anywhere."""

    ARRAY = "array"
    POINTER = "pointer"


# From a variable to a number. A string is the name of a member.
Route: TypeAlias = tuple[Subscript | str, ...]


@dataclass(frozen=True)
class Operand:
    """Where the user's code keeps an argument or a size of the program.

    The route of `w->p[i].v` is `(POINTER, "p", POINTER, "v")`. `ranks` says how many of the
    program's dimensions each subscript stands for: 0 for that of `w`, which is always zero, and
    more than 1 for a flat subscript. The route may be followed only where `reachable` holds.
    """

    variable: str
    route: Route
    ranks: tuple[int, ...]
    dtype: DType
    c_type: str
    reachable: Condition = TRUE
    # The variable lives in the function's frame, and may have no value yet.
    is_automatic: bool = False
    # A size that each flat subscript adds. The output moves the start by it, and takes it as zero.
    offset: str | None = None

    def spelled(self, subscripts: list[str], steps: int | None = None) -> str:
        """The C for the route, or for its first `steps`, given each subscript that is not zero."""
        text, ranks, values = self.variable, iter(self.ranks), iter(subscripts)
        for step in self.route[:steps]:
            if isinstance(step, str):
                text = f"{text[:-3]}->{step}" if text.endswith("[0]") else f"{text}.{step}"
            else:
                text += f"[{next(values, 0) if next(ranks) else 0}]"
        return text


@dataclass(frozen=True)
class Row:
    """A subscript into a table of pointers, which takes each value from `first` to `last`."""

    name: str
    first: Affine
    last: Affine


@dataclass(frozen=True)
class Span:
    """Memory that the region may touch, for each value of `rows` where `touched` holds.

    It is in the object that the first `steps` of an operand's route lead to: all of it if there
    are no `corners`, or else the elements from the first corner's indices to the second's.
    """

    operand: str
    steps: int
    rows: tuple[Row, ...]
    touched: Condition
    corners: tuple[tuple[Affine, ...], tuple[Affine, ...]] | None


@dataclass(frozen=True)
class Footprint:
    """What must not overlap for the program to mean what the region does.

    `conflicts` pairs the numbers of spans; a span's own rows may conflict. Corners that depend on
    data name scalars, which `survey` lowers or raises to the subscripts that will occur.
    """

    spans: tuple[Span, ...] = ()
    conflicts: tuple[tuple[int, int], ...] = ()
    survey: Program | None = None


@dataclass(frozen=True)
class Final:
    """What a variable that has no statement in the program, such as an iterator, ends as."""

    variable: str
    when: Condition
    value: Affine


@dataclass(frozen=True)
class Team:
    """The C expressions in the `if` and `num_threads` clauses of one of the user's loops."""

    test: str | None = None
    threads: str | None = None


@dataclass(frozen=True)
class Baked:
    """What the program took from macros and types, which other flags could change."""

    # Each has its type, and arrays and pointers where its route has them.
    types: tuple[Operand, ...] = ()
    # Constant expressions that are true.
    facts: tuple[str, ...] = ()
    # Uses of macros, each with the text that it stands for.
    expansions: tuple[tuple[str, str], ...] = ()
    # Macros that the preprocessor tested, and whether each was defined.
    defined: tuple[tuple[str, bool], ...] = ()
    # Macros that stay symbolic, which must act as one operand.
    operands: tuple[str, ...] = ()
    restricted: tuple[str, ...] = ()
    # Expressions that are true, but that C cannot test before the program runs.
    checks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Excerpt:
    """The user's own code for a region, preprocessed, with what it needs to compile alone."""

    # Types, prototypes and helper functions; a variable that helpers use stands as its name.
    file_scope: tuple[str, ...]
    # The same for the function's own types and variables.
    local_scope: tuple[str, ...]
    # For each variable: its declaration as the user wrote it, without `const` or a value.
    declarations: Mapping[str, str]
    # The value of each `const` variable that is baked into the program.
    values: Mapping[str, int]
    # The macros and enumerators that are sizes, which the text names.
    constants: tuple[str, ...]
    text: str


@dataclass(frozen=True)
class Parameter:
    """One of the function's. `argument` is its first name in the program, if it has any."""

    name: str
    declaration: str
    argument: str | None
    # The numbers in it that the region does not use, though a check before the region may.
    spare: tuple[Operand, ...] = ()


@dataclass(frozen=True)
class Signature:
    """How the function around a region is called."""

    parameters: tuple[Parameter, ...]
    result: DType | None
    # The program's parameters that are variables at file scope.
    globals: tuple[str, ...]
    # The values of those that are constants, or variables of the function that start as one.
    values: Mapping[str, bool | int | float]
    # For those that the function copies from a parameter, as in `n = m->rows`: where that has them.
    copies: Mapping[str, Operand]
    # Those that are memory which the function allocates.
    allocated: frozenset[str]


@dataclass(frozen=True, eq=False)
class Region:
    """`text[start:stop]` is replaced, and `original` is the code in it, without its pragmas."""

    program: Program
    text: str
    start: int
    stop: int
    original: str
    # The macros that are defined there, and the other names that the region uses.
    macros: frozenset[str]
    names: frozenset[str]
    operands: Mapping[str, Operand]
    # The value that each macro size and declared extent has in the file.
    defaults: Mapping[str, int]
    # How long the rows behind a table of pointers are at least, which C cannot tell.
    lengths: Mapping[str, Affine]
    # Functions of sizes, each with a C expression that it may not exceed.
    limits: tuple[tuple[Affine, str], ...]
    footprint: Footprint
    finals: tuple[Final, ...]
    # Variables that the region declares and later code uses, each with its type.
    exports: Mapping[str, str]
    baked: Baked
    excerpt: Excerpt
    signature: Signature
    # The -I and -D with which the file was read.
    flags: tuple[str, ...]
    # What the user's parallel loops ask for, each once.
    teams: tuple[Team, ...] = ()
    # The program is what the region means only in a build with OpenMP, as of `private(t)`.
    needs_openmp: bool = False
    # Why new loops cannot be known to be right, so that the region must stay as it is.
    obstacle: str | None = None

    @property
    def source(self) -> bytes:
        return self.text.encode(errors="surrogateescape")
