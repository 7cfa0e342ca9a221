"""What a call must meet before it may run: shapes, the precondition, and exact arithmetic."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from loopwright.emit import overflow
from loopwright.emit.signature import DemandedExtent, demanded_extents
from loopwright.ir.affine import FALSE, Affine, Condition, any_of, conjuncts, var
from loopwright.ir.code import Code
from loopwright.ir.control import controls, finite, open_ends
from loopwright.ir.errors import Unfit, bindings
from loopwright.ir.expr import Access, Expr, names_in, walk
from loopwright.ir.printer import format_condition
from loopwright.ir.program import Array, Extent, Program, Size
from loopwright.ir.sizes import evaluate
from loopwright.ir.statement import Statement
from loopwright.poly.arithmetic import exists
from loopwright.poly.loopgen import generate_all
from loopwright.runtime.arguments import passed_rank, subject

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
Sizes: TypeAlias = Mapping[str, int]


class Contract:
    """Python's front end derives all that keeps a kernel in bounds. For C it is derived here."""

    def __init__(
        self,
        program: Program,
        arranged: Program | None = None,
        loops: tuple[tuple[Code, ...], int] | None = None,
    ) -> None:
        """If the code that runs is `arranged`, with axes in another order, `program` still gives
        the shapes that callers see. A copy is given the `loops` and their limit."""
        from_c = program.language == "c"
        self._source = program
        # What to compile. It may have more parameters, whose values `sizes` gives.
        self.program = _with_checked_lookups(program) if from_c else arranged or program
        self._precondition = predicate(program.precondition)
        overruns = _overruns(program) if from_c else {}
        self._overruns = {name: predicate(condition) for name, condition in overruns.items()}
        self._open_ended = [array for array in program.arrays if None in array.shape]
        demanded = demanded_extents(program)
        self._fixed_extents = [each for each in demanded if each.length.is_constant]
        self._computed_extents = [each for each in demanded if not each.length.is_constant]
        self.loops, self._limit = loops or (
            generate_all(self.program),
            overflow.size_limit(self.program),
        )
        valued = [(size.name, size.value) for size in program.sizes if size.value is not None]
        # Counted from the last dimension, since the first ones may be passed flat.
        self._measured = [
            (name, Extent(at.array, at.dimension - passed_rank(program.array[at.array])))
            for name, at in valued
            if isinstance(at, Extent)
        ]
        self._formulas = [(name, value) for name, value in valued if not isinstance(value, Extent)]
        parts = (part for _, formula in self._formulas for part in walk(formula))
        self.read_by_sizes = sorted({part.array for part in parts if isinstance(part, Access)})

    def __reduce__(self) -> tuple[object, ...]:
        return Contract, (self._source, self.program, (self.loops, self._limit))

    def sizes(
        self, shapes: Shapes, integers: Mapping[str, int], memory: Mapping[str, Any]
    ) -> dict[str, int]:
        """Every size of a call. This raises if the call must not run."""
        program = self._source
        sizes = self._evaluate(shapes, integers, memory)
        self._require_extents(self._fixed_extents, shapes, sizes)
        if not self._precondition(sizes):
            raise self._broken_precondition(sizes)
        self._require_extents(self._computed_extents, shapes, sizes)
        for array in self._open_ended:
            sizes |= _ends(array, shapes[array.name], sizes)
        for name, overruns in self._overruns.items():
            if overruns(sizes):
                beyond = f"would be indexed beyond its shape {shapes[name]}"
                raise IndexError(f"{subject(program, name)} {beyond}{self._given(sizes)}")
        if max(map(abs, sizes.values()), default=0) > self._limit:
            points = {name: (value, value) for name, value in sizes.items()}
            if not overflow.is_exact(self.program, self.loops, points):
                fault = f"the bounds of {program.name}() would overflow 64 bits"
                raise Unfit(f"{program.place}: {fault}{self._given(sizes)}")
        return sizes

    def _evaluate(
        self, shapes: Shapes, integers: Mapping[str, int], memory: Mapping[str, Any]
    ) -> dict[str, int]:
        sizes = dict(integers)
        sizes.update((name, shapes[at.array][at.dimension]) for name, at in self._measured)

        def read(access: Access) -> Any:
            cell = tuple(index.evaluate(sizes) for index in access.indices)
            held = memory[access.array]
            inside = all(0 <= at < n for at, n in zip(cell, np.shape(held), strict=True))
            if not access.check.evaluate(sizes):
                raise IndexError(f"{subject(self._source, access.array)} has no cell {list(cell)}")
            # Only code that never runs can need a cell that the precondition lets be missing.
            return access.dtype(np.asarray(held)[cell] if inside else 0)

        for name, formula in self._formulas:
            sizes[name] = int(evaluate(formula, sizes, read))
        return sizes

    def _require_extents(self, demands: list[DemandedExtent], shapes: Shapes, sizes: Sizes) -> None:
        for array, dimension, length in demands:
            shape, wanted = shapes[array.name], max(length.evaluate(sizes), 0)
            # A flat buffer that stands for a matrix has no rows to measure.
            if len(shape) == len(array.shape) and shape[dimension] != wanted:
                raise ValueError(
                    f"{subject(self._source, array.name)} must have length {wanted} "
                    f"in dimension {dimension}, not {shape[dimension]}"
                )

    def _broken_precondition(self, sizes: dict[str, int]) -> Exception:
        program = self._source
        for each in program.requirements:
            if not each.condition.evaluate(sizes):
                given = self._given({name: sizes[name] for name in each.condition.names})
                return each.error(f"{each.place}: {each.message}{',' if given else ''}{given}")
        broken = next(part for part in conjuncts(program.precondition) if not part.evaluate(sizes))
        given = self._given({name: sizes[name] for name in broken.names})
        spelled = {size.name: var(size.spelled) for size in program.sizes}
        needs = f"it needs {format_condition(broken.substitute(spelled))}"
        if program.language == "c":
            return ValueError(f"{program.place}: {program.name}() cannot run{given}: {needs}")
        return IndexError(
            f"{program.place}: {program.name}() would index out of bounds{given}: {needs}"
        )

    def _given(self, sizes: Sizes) -> str:
        shown = {
            size.spelled: sizes[size.name] for size in self._source.sizes if size.name in sizes
        }
        return f" with {bindings(shown)}" if shown else ""


def predicate(condition: Condition) -> Callable[[Sizes], bool]:
    """`condition.evaluate` as bytecode, which a call with new sizes can afford."""
    cells = {name: var(f"sizes[{name!r}]") for name in condition.names}
    test: Callable[[Sizes], bool] = eval(
        f"lambda sizes: {format_condition(condition.substitute(cells))}"
    )
    return test


def _end_names(array: Array) -> list[str]:
    return [f"{array.name}.end[{dimension}]" for dimension in range(len(array.shape))]


def _ends(array: Array, shape: tuple[int, ...], sizes: Sizes) -> dict[str, int]:
    """The subscripts of the first cell past the end of an argument of unknown length."""
    rest, digits = math.prod(shape), []
    for extent in filter(None, reversed(array.shape)):
        rest, digit = divmod(rest, max(extent.evaluate(sizes), 1))
        digits.append(digit)
    return dict(zip(_end_names(array), (rest, *reversed(digits)), strict=True))


def _inside(array: Array, indices: tuple[Affine, ...]) -> Condition:
    """That a cell exists. A flat buffer may stop in the middle of a row."""
    if None not in array.shape:
        return array.contains(indices)
    before = FALSE
    for index, end in reversed(list(zip(indices, map(var, _end_names(array)), strict=True))):
        before = (index < end) | (index.equals(end) & before)
    return array.contains(indices) & (indices[0] >= 0) & before


def _overruns(program: Program) -> dict[str, Condition]:
    """For each argument, the sizes at which an affine subscript may leave it."""
    found: dict[str, list[Condition]] = {}
    for statement in program.statements:
        for reference in statement.references:
            access, array = reference.access, program.array[reference.access.array]
            is_passed = array.role == "argument" and array.shape
            if is_passed and not _follows_data(access, statement, program):
                where = finite(statement.domain) & reference.when
                strays = where & ~_inside(array, access.indices)
                strays = exists(statement.iterators, strays & access.check)
                found.setdefault(array.name, []).append(strays)
    return {name: any_of(parts) for name, parts in found.items()}


def _follows_data(access: Access, statement: Statement, program: Program) -> bool:
    """Whether the data pick its cell, or may end its loops before they reach one."""
    if access.lookups:
        return True
    is_passed = program.array[access.array].role == "argument" and bool(access.indices)
    open_ = {name for end in open_ends(statement) for name in end.names}
    may_end = is_passed and bool(controls(statement, program.array))
    return may_end or not open_.isdisjoint(names_in(access))


def _with_checked_lookups(program: Program) -> Program:
    ends: dict[str, None] = {}

    def checked(variant: Program, statement: Statement, part: Expr) -> Expr:
        if not isinstance(part, Access) or not _follows_data(part, statement, variant):
            return part
        array = variant.array[part.array]
        ends.update(dict.fromkeys(_end_names(array) if None in array.shape else ()))
        return replace(part, check=part.check & _inside(array, part.indices))

    def rewritten(variant: Program) -> Program:
        statements = (s.rewritten(partial(checked, variant, s)) for s in variant.statements)
        return replace(variant, statements=tuple(statements))

    program = program.map_variants(rewritten)
    parameters, sizes = (*program.parameters, *ends), (*program.sizes, *map(Size, ends))
    return program.map_variants(lambda each: replace(each, parameters=parameters, sizes=sizes))
