"""A Python kernel's program as a routine, with the parameters of the function beside it."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from loopwright.ir.affine import Affine, var
from loopwright.ir.errors import SourceError, UnprovenSchedule
from loopwright.ir.expr import Access, Expr, Index, cast, rewrite, substitute
from loopwright.ir.printer import format_expr
from loopwright.ir.program import Array, Extent, Program
from loopwright.ir.tree import nodes, placed_leaves
from loopwright.ir.types import i64
from loopwright.prover.routine import RETURNED, Action, Demand, Need, Passed, Routine


class PythonReading(NamedTuple):
    """`sizes` and `arrays` have what the program's own names stand for."""

    routine: Routine
    obstacle: UnprovenSchedule | None
    sizes: dict[str, Affine]
    arrays: dict[str, str]


def read_python(program: Program, other: Routine | None, is_original: bool) -> PythonReading:
    """The `other` function may have more parameters, if they are extents of its arrays."""
    routine = Routine(program.name, program.place)
    sizes, arrays = _bind(program, routine, other)
    try:
        _read(program, routine, sizes, arrays, is_original)
    except UnprovenSchedule as obstacle:
        return PythonReading(routine, obstacle, sizes, arrays)
    return PythonReading(routine, None, sizes, arrays)


def _passed(program: Program, name: str) -> Passed:
    if (array := program.array.get(name)) is None:
        return Passed(name, i64, "size")
    if not array.shape:
        return Passed(name, array.dtype, "number" if array.dtype.is_inexact else "size")
    return Passed(name, array.dtype, "pointer")


def _bind(
    program: Program, routine: Routine, other: Routine | None
) -> tuple[dict[str, Affine], dict[str, str]]:
    own = [_passed(program, name) for name in program.parameters]
    routine.parameters = models = list(other.parameters) if other else own
    if len(models) != len(own):
        models = [e for e in models if e.kind != "size" or e.name in program.parameters]
    if len(models) != len(own):
        message = f"`{program.name}` and `{other and other.name}` have different parameters"
        raise SourceError(message, program.place)
    if other is not None:
        routine.sizes, routine.products, routine.facts = (
            dict(other.sizes),
            dict(other.products),
            other.facts,
        )
    sizes: dict[str, Affine] = {}
    arrays = {each.name: f"{each.name}#1" for each in program.arrays}
    extents = {each.value: each.name for each in program.sizes if isinstance(each.value, Extent)}
    for passed, model in zip(own, models, strict=True):
        array = program.array.get(passed.name)
        shape = other.arrays[model.name].shape if other and model.kind == "pointer" else None
        is_same = passed.kind == model.kind and (
            passed.kind == "size" or passed.dtype == model.dtype
        )
        if not is_same or (array and shape is not None and len(shape) != len(array.shape)):
            message = f"`{passed.name}` has another type or shape than `{model.name}` has"
            raise SourceError(message, program.place)
        if passed.kind == "size":
            sizes[passed.name], routine.sizes[model.name] = var(model.name), model.dtype
            continue
        arrays[passed.name] = model.name
        for at in range(len(array.shape)) if array else ():
            name, given = extents.get(Extent(passed.name, at)), shape[at] if shape else None
            if name is not None and given is None:
                given = var(free := f"{model.name}.shape[{at}]")
                routine.sizes[free], routine.facts = i64, routine.facts & (given >= 0)
            if name is not None and given is not None:
                sizes[name] = given
    for passed, model in zip(own, models, strict=True):
        if passed.kind != "size":
            array = program.array[passed.name]
            shape = tuple(each and each.substitute(sizes) for each in array.shape)
            routine.arrays[model.name] = Array(model.name, array.dtype, shape, "argument")
            theirs = other.arrays[model.name].shape if other else shape
            for one, two in zip(shape, theirs, strict=True):
                if one and two:
                    unlike = ~one.equals(two)
                    routine.demands.append(Demand(Need.VALID_CALL, (), unlike, program.place, True))
    result = program.array[program.returns] if isinstance(program.returns, str) else None
    if result is not None and result.role == "result" and not result.shape:
        arrays[result.name], routine.result = RETURNED, result.dtype
        routine.arrays[RETURNED] = Array(RETURNED, result.dtype, (), "argument")
    if other is not None and other.result != routine.result:
        raise SourceError(
            f"`{program.name}` returns another type than `{other.name}`", program.place
        )
    return sizes, arrays


def _read(
    program: Program,
    routine: Routine,
    sizes: dict[str, Affine],
    arrays: dict[str, str],
    is_original: bool,
) -> None:
    if program.returns and routine.result is None:
        raise UnprovenSchedule("a result that is no single number", program.place)
    for array in program.arrays:
        is_odd = array.length is not None or (array.name in sizes and array.name in program.written)
        if array.is_control or array.raises or is_odd:
            raise UnprovenSchedule("a loop or an exit that depends on data", program.place)

    def renamed(part: Expr) -> Expr:
        if isinstance(part, Access) and part.array in sizes:
            return cast(Index(sizes[part.array]), part.dtype)
        return replace(part, array=arrays[part.array]) if isinstance(part, Access) else part

    for size in program.sizes:
        if size.name not in sizes:
            assert size.value is not None and not isinstance(size.value, Extent)
            name = f"({format_expr(rewrite(substitute(size.value, sizes), renamed))})"
            sizes[size.name], routine.sizes[name] = var(name), i64
    for array in program.arrays:
        if arrays[array.name] not in routine.arrays and array.name not in sizes:
            shape = tuple(each.substitute(sizes) for each in array.extents)
            routine.arrays[arrays[array.name]] = Array(
                arrays[array.name], array.dtype, shape, "local"
            )
    valid = (program.precondition & program.facts).substitute(sizes)
    routine.demands.append(Demand(Need.VALID_CALL, (), ~valid, program.place, True))
    numbers = {address: 2 * at for at, (address, _) in enumerate(nodes(program.body))}
    for address, leaf in placed_leaves(program.body):
        statement = program.statement[leaf.statement]
        names = tuple(f"'{at}" for at in range(len(leaf.positions)))
        counters = {}
        for name, position in zip(names, leaf.positions, strict=True):
            for iterator in statement.iterators:
                if position in (var(iterator), -var(iterator)):
                    counters[iterator] = var(name) * position.coefficient(iterator)
        if not len(counters) == len(names) == len(statement.iterators):
            raise UnprovenSchedule("loops that are not as they were written", statement.place)
        values = sizes | counters
        statement = replace(
            statement.substituted(values).rewritten(renamed),
            iterators=names,
            domain=(statement.domain & leaf.filter).substitute(values),
            discards=False,
            reorders=statement.reorders and is_original,
        )
        around = tuple(numbers[address[: at + 1]] for at in range(len(address)))
        routine.actions.append(Action(statement, around, tuple(counters.items())))
