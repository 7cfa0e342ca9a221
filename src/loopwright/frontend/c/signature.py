"""A kernel's parameters: the function's own in their order, then the region's other inputs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.excerpt import as_variable
from loopwright.frontend.c.model import ProgramParts
from loopwright.frontend.c.statements import StatementReader
from loopwright.frontend.c.types import ArrayOf, CType, Number, Opaque, PointerTo, Struct
from loopwright.frontend.c.variables import Storage, Variable
from loopwright.ir.affine import var
from loopwright.ir.errors import SourceError
from loopwright.ir.expr import Const
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Program, Size
from loopwright.ir.region import FunctionParameter, Operand, Route, Signature, Subscript
from loopwright.ir.types import i64


def with_parameters(
    frame: Program,
    function: Declaration,
    code: StatementReader,
    model: ProgramParts,
    is_unchanged: Callable[[Variable], bool],
) -> tuple[Program, Signature]:
    free = {size.name for size in frame.sizes if size.value is None}
    free |= {array.name for array in frame.arrays if array.role == "argument"}
    inputs = {name: each.variable for name, each in model.storages.items() if name in free}
    copies = {
        name: copy
        for name in inputs
        if (copy := _in_parameter(model.storages[name], model.ranks[name], code, is_unchanged))
    }
    order: list[str] = []
    parameters = []
    for each in code.scanner.parameters(function)[0] if function.name != "main" else ():
        own = [name for name, variable in inputs.items() if _declares(each, variable)]
        if not own and (idle := _idle(each, _type(code, each), model)):
            own = [idle[0].name]
            frame = replace(frame, arrays=(*frame.arrays, idle[0]), sizes=(*frame.sizes, *idle[1]))
        order += own
        used = {s.route for s in model.storages.values() if _declares(each, s.variable)}
        used |= {copy.route for copy in copies.values() if copy.variable == each.name}
        spare = tuple(
            Operand(each.name, route, (0,) * len(route), number.dtype, number.spelling)
            for route, number in _unused(_type(code, each), (), used, code)
        )
        declared = as_variable(code.scanner, each)
        parameters.append(FunctionParameter(each.name, declared, next(iter(own), None), spare))
    values, shared = {}, []
    for name, variable in inputs.items():
        declaration = variable.declaration
        is_fixed = declaration is not None and declaration.is_automatic and is_unchanged(variable)
        is_read_only = not any(touch.use.writes for touch in model.touches.get(name, ()))
        if constant := variable.constant or (
            is_fixed and is_read_only and code.initial_value(variable)
        ):
            values[name] = constant.value
        elif declaration is not None and declaration.scope is code.scanner.file_scope:
            shared += [name] * ("const" not in code.types.tree(declaration).quals)
    listed = set(order)
    given = [each.array for each in code.given.values() if each.array in inputs]
    others = (name for name in inputs if name not in listed and name not in given)
    order += [*sorted(others, key=values.__contains__), *given]
    values |= dict.fromkeys(given, 1)
    returned = _type(code, function)
    result = returned.dtype if isinstance(returned, Number) else None
    allocated = frozenset(
        name
        for name, variable in inputs.items()
        if _is_allocated(variable, code) and is_unchanged(variable)
    )
    signature = Signature(tuple(parameters), result, tuple(shared), values, copies, allocated)
    return replace(frame, parameters=tuple(order)), signature


def _in_parameter(
    storage: Storage,
    ranks: tuple[int, ...],
    code: StatementReader,
    is_unchanged: Callable[[Variable], bool],
) -> Operand | None:
    """Where a parameter has what one of the function's variables is a copy of."""
    variable, route, ctype = storage.variable, storage.route, storage.ctype
    while is_unchanged(variable) and (path := code.initial_object(variable)):
        if not route and isinstance(path.ctype, Number) and path.ctype.dtype.is_integer:
            ctype = path.ctype
        elif path.ctype != variable.ctype:
            return None
        if path.variable is variable or any(each != Const(0, i64) for each in path.subscripts):
            return None
        variable, route = path.variable, path.route + route
        ranks = (0,) * len(path.subscripts) + ranks
        if variable.declaration and variable.declaration.kind == "parameter":
            return Operand(
                variable.name, route, ranks, ctype.dtype, ctype.spelling, is_automatic=True
            )
    return None


def _is_allocated(variable: Variable, code: StatementReader) -> bool:
    span = variable.declaration.initializer if variable.declaration else ()
    words = (code.scanner.text(at) for at in span if code.scanner.text(at + 1) == "(")
    return any(word.endswith(("alloc", "alloca")) for word in words)


def _declares(parameter: Declaration, variable: Variable) -> bool:
    return variable.declaration is not None and variable.declaration.position == parameter.position


def _type(code: StatementReader, declaration: Declaration) -> CType:
    """What the region does not use is no reason to refuse it."""
    with suppress(SourceError):
        return code.types.of(declaration)
    return Opaque("a type that cannot be read")


def _unused(
    ctype: CType, route: Route, used: set[Route], code: StatementReader
) -> Iterator[tuple[Route, Number]]:
    """The numbers that no `used` route ends at, in a parameter and the structs it leads to."""
    match ctype:
        case Number() if route not in used:
            yield route, ctype
        case Struct(tag):
            for name, member in code.scanner.members(tag).items():
                yield from _unused(_type(code, member), (*route, name), used, code)
        case PointerTo(Struct() as target):
            if not route or any(each[: len(route)] == route for each in used):
                yield from _unused(target, (*route, Subscript.POINTER), used, code)


def _idle(
    parameter: Declaration, ctype: CType, model: ProgramParts
) -> tuple[Array, list[Size]] | None:
    """An argument for a parameter whose value the region ignores."""
    rank = 0
    while isinstance(ctype, PointerTo | ArrayOf):
        ctype, rank = ctype.target, rank + 1
    if not isinstance(ctype, Number):
        return None
    name = parameter.name
    name = fresh(f"{name}_in", model.taken) if name in model.storages else name
    extents = [Size(fresh(f"{name}_{d}", model.taken), Extent(name, d)) for d in range(1, rank)]
    shape = (None, *(var(each.name) for each in extents))[:rank]
    return Array(name, ctype.dtype, shape, "argument"), extents
