"""A flat `a[i * m + j]` is `a[i, j]` wherever `0 <= j < m` can be proved.

Likewise `a[(i * m + j) * p + k]` is `a[i, j, k]`. An argument gets dimensions only if every access
to it agrees on their lengths. Its last row may be partial.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

from loopwright.frontend.python.values import Shape
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    all_of,
    conjuncts,
    maximum,
    var,
)
from loopwright.ir.control import finite
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.expr import Access, Call, Const, Expr, Index, Select, lookup_name, walk
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Program, Requirement, Size
from loopwright.ir.statement import Statement
from loopwright.ir.types import bool_, i64
from loopwright.normalise.assumptions import Instances
from loopwright.normalise.delinearise import FlatAccess, in_rows
from loopwright.normalise.polynomial import Stride, polynomial
from loopwright.poly.arithmetic import exists, greatest, implies, simplify

# No array is this long, and a subscript below it is computed without wrapping.
_BEYOND = 2**62
_MOST_DIMENSIONS = 4
_MOST_FACTORS = 8

_Cell = tuple[Affine, ...]


@dataclass(frozen=True)
class _Use:
    """An access in the instances that meet `where`, or unless it is `certain`, in some of them."""

    statement: Statement
    access: Access
    where: Condition
    certain: bool


def with_rows(program: Program, example: Mapping[str, int] | None) -> Program:
    """Rows are not counted from the end, so where the `example` needs that the array stays flat."""
    formulas = _formulas(program).values()
    read_by_sizes = {p.array for each in formulas for p in walk(each) if isinstance(p, Access)}
    for array in program.arrays:
        if array.role == "argument" and len(array.shape) == 1 and array.name not in read_by_sizes:
            with suppress(UnprovenSchedule):
                program = _divided(program, array, example)
    return program


def _divided(program: Program, array: Array, example: Mapping[str, int] | None) -> Program:
    uses = list(_uses(program, array))
    factors = _factors(program, [lookup for use in uses for lookup in use.access.lookups])
    for count in range(1, _MOST_DIMENSIONS):
        for widths in product(factors[:_MOST_FACTORS], repeat=count):
            if cells := _cells(program, array, uses, widths):
                forwards = TRUE if example is None else _forwards(program, cells)
                if example is not None and not _is_true_of(forwards, example):
                    return program
                program = replace(program, precondition=program.precondition & forwards)
                return _Division(program, array, widths).apply(cells)
    return program


def _forwards(program: Program, cells: dict[_Use, _Cell]) -> Condition:
    """The condition on sizes under which no subscript is negative."""
    known = conjuncts(program.facts & program.precondition)
    clauses = []
    for use, cell in cells.items():
        negative = use.where & (cell[0] < 0)
        given = all_of(part for part in known if part.names <= negative.names)
        if not implies(given, ~negative):
            clauses.append(~simplify(exists(use.statement.iterators, negative)))
    return all_of(clauses)


def _is_true_of(condition: Condition, example: Mapping[str, int]) -> bool:
    return condition.names <= example.keys() and condition.evaluate(example)


def _formulas(program: Program) -> dict[str, Expr]:
    return {s.name: s.value for s in program.sizes if s.value and not isinstance(s.value, Extent)}


def _uses(program: Program, array: Array) -> Iterator[_Use]:
    for statement in program.statements:
        for each in statement.references:
            if each.access.array == array.name and each.path != ("kept",):
                yield _Use(
                    statement, each.access, finite(statement.domain) & each.when, each.certain
                )


def _factors(program: Program, subscripts: list[Expr]) -> list[Affine]:
    """The functions of sizes by which `subscripts` multiply, then their factors and multiples."""
    sizes, formulas = {size.name for size in program.sizes}, _formulas(program)
    parts = (part for subscript in subscripts for part in walk(subscript))
    factors = [each for p in parts if isinstance(p, Call) and p.op == "mul" for each in p.args]
    indices = (each.value for each in factors if isinstance(each, Index))
    found = [each for each in indices if each.names and each.names <= sizes]
    behind = [formulas[name] for each in found for name in sorted(each.names) if name in formulas]
    # In `(i * m + j) * 3 + channel` a row has `3 * m` elements.
    scales = [int(each.value) for each in factors if isinstance(each, Const) and each.value > 1]
    scaled = [each * scale for each in found for scale in scales]
    return [*dict.fromkeys((*found, *(_factors(program, behind) if behind else ()), *scaled))]


def _cells(program: Program, array: Array, uses: list[_Use], widths: Shape) -> dict[_Use, _Cell]:
    """The subscripts of every use in an array with those inner lengths, or of none."""
    # A product of sizes, such as `(n - 1) * m`, has become a size itself.
    kept = {name for width in widths for name in width.names}
    formulas = {name: value for name, value in _formulas(program).items() if name not in kept}
    accesses = []
    for use in uses:
        flat, iterators = _subscript(array, use.access), use.statement.iterators
        if flat is None or (value := polynomial(flat, iterators, formulas)) is None:
            return {}
        accesses.append(FlatAccess(value, Instances(iterators, use.where)))
    rows = in_rows(array.name, accesses, widths, _ProvedOnly(program))
    cells = dict(zip(uses, rows.indices, strict=True)) if rows else {}
    return cells if _is_consistent(cells) else {}


def _subscript(array: Array, access: Access) -> Expr | None:
    if access.lookups and (access.indices, len(access.lookups)) != ((var(lookup_name(0)),), 1):
        return None
    # The subscript of a slice is also checked against the slice.
    if not implies(array.contains(access.indices), access.check):
        return None
    match access.lookups:
        case (Call("lw.from_end", (subscript, _)),) | (subscript,):
            return subscript
    return Index(access.indices[0])


class _ProvedOnly:
    """No source runs in place of a call that breaks an assumption, so none is made."""

    def __init__(self, program: Program) -> None:
        self._known = conjuncts(program.facts & program.precondition)

    def product(self, stride: Stride, factor: Affine) -> Affine | None:
        if not stride:
            return factor
        return stride[0] * factor.constant if len(stride) == 1 and factor.is_constant else None

    def offset(self, array: str, value: Affine) -> None:
        return None

    def follows(self, claim: Condition, instances: Instances) -> bool:
        names = instances.where.names | claim.names
        given = all_of(part for part in self._known if part.names <= names)
        return implies(instances.where & given, claim)

    def assume(self, claim: Condition, instances: Instances) -> bool:
        return False


def _is_consistent(cells: dict[_Use, _Cell]) -> bool:
    """Whether equal accesses of a statement stay equal."""
    distinct = {(use.statement.name, use.access, cell) for use, cell in cells.items()}
    return len(distinct) == len({each[:2] for each in distinct})


class _Division:
    """Gives one array its rows, and moves its bounds checks into the precondition if they can."""

    def __init__(self, program: Program, array: Array, widths: Shape) -> None:
        self._program, self._array, self._widths = program, array, widths
        self._length = array.extents[0]
        self._sizes: dict[Expr, str] = {}
        self._taken = {*program.array, *(size.name for size in program.sizes)}
        self._taken.update(name for each in program.statements for name in each.iterators)

    def apply(self, cells: dict[_Use, _Cell]) -> Program:
        program, array = self._program, self._array
        certain = [(use, cell) for use, cell in cells.items() if use.certain]
        requirements: dict[Condition, Requirement] = {}
        for use, cell in certain:
            if (needed := self._always_inside(use, cell)) != TRUE:
                message = f"a subscript of `{array.name}` is out of bounds"
                requirement = Requirement(needed, IndexError, message, use.statement.place)
                requirements.setdefault(needed, requirement)
        moved: dict[tuple[str, Expr], Access] = {}
        for use, cell in cells.items():
            key, access = (use.statement.name, use.access), Access(array.name, array.dtype, cell)
            moved.setdefault(key, access)
            if not use.certain and not any(
                (at, other.statement.iterators) == (cell, use.statement.iterators)
                and implies(use.where, other.where)
                for other, at in certain
            ):
                moved[key] = replace(access, check=self._inside(cell))

        def move(statement: Statement, part: Expr) -> Expr:
            return moved.get((statement.name, part), part)

        divided = replace(array, shape=(None, *self._widths), length=self._length)
        return replace(
            program,
            sizes=(*program.sizes, *(Size(name, value) for value, name in self._sizes.items())),
            arrays=tuple(divided if each == array else each for each in program.arrays),
            statements=tuple(each.rewritten(partial(move, each)) for each in program.statements),
            precondition=program.precondition & all_of(requirements),
            requirements=(*program.requirements, *requirements.values()),
        )

    def _always_inside(self, use: _Use, cell: _Cell) -> Condition:
        """The condition on sizes under which the first and the last cell that it touches exist."""
        iterators, where = use.statement.iterators, use.where
        if (runs := simplify(exists(iterators, where))) == FALSE:
            return TRUE
        digits, at_end = [], where
        for index in cell:
            most = greatest(index, iterators, at_end)
            assert most is not None, "loops are bounded"
            digits.append(Index(most))
            at_end &= index.equals(most)
        last: Expr = digits[0]
        for digit, width in zip(digits[1:], self._widths, strict=True):
            most_rows = Call("floordiv", (Const(_BEYOND, i64), _divisor(width)), i64)
            last = Select(
                Call("le", (last, most_rows), bool_),
                Call("add", (Call("mul", (last, Index(width)), i64), digit), i64),
                Const(_BEYOND, i64),
            )
        fits = self._size("last", last) < self._length
        return ~simplify(exists(iterators, where & (cell[0] < 0))) & (fits | ~runs)

    def _inside(self, cell: _Cell) -> Condition:
        """That `cell` comes before the one just past the end of the array."""
        rows, before = self._length, FALSE
        for index, width in zip(cell[:0:-1], self._widths[::-1], strict=True):
            operands = Index(rows), _divisor(width)
            rows = self._size("rows", Call("floordiv", operands, i64))
            rest = self._size("rest", Call("floormod", operands, i64))
            before = (index < rest) | (index.equals(rest) & before)
        return (cell[0] >= 0) & ((cell[0] < rows) | (cell[0].equals(rows) & before))

    def _size(self, role: str, value: Expr) -> Affine:
        if value not in self._sizes:
            self._sizes[value] = fresh(f"{self._array.name}_{role}", self._taken)
            self._taken.add(self._sizes[value])
        return var(self._sizes[value])


def _divisor(width: Affine) -> Expr:
    """No access runs where a width is less than 1, but every size is computed."""
    return Index(maximum(width, 1))
