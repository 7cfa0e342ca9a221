"""The functions through which Python reaches a kernel. They take its parameters as an array of
slots, so that runtime/calls.c can call any kernel."""

from collections.abc import Mapping, Sequence
from itertools import count

from loopwright.emit.body import size_formula
from loopwright.emit.context import Context
from loopwright.emit.duration import instances
from loopwright.emit.overflow import size_limit
from loopwright.emit.signature import FormalParameter, demanded_extents
from loopwright.emit.text import braced, called
from loopwright.ir.affine import TRUE, Condition, all_of, maximum, var
from loopwright.ir.expr import Access, Expr, Holds, Index, walk
from loopwright.ir.program import Extent, Program
from loopwright.lower.polls import likely_trips
from loopwright.poly.loopgen import generate_all

# What follows the kernel's name in theirs.
CALL, ADMIT = "_call", "_admit"
# They may follow the user's macros.
SLOT = "typedef union { long long lw_integer; double lw_real; void *lw_address; } loopwright_slot;"
_EXPORTED = '__attribute__((visibility("default"))) int'
_SLOTS = "loopwright_slots"
# The most statements of calls.c's kinds of call: `INSTANT` and `BRIEF`; then `OPEN` and `DORMANT`,
# whose loops count as short if the data end them.
_CERTAIN, _LIKELY = (2**15, 2**24), (2**16, 2**27)


def call_entry(name: str, parameters: Sequence[FormalParameter]) -> list[str]:
    arguments = (_slot(number, each) for number, each in enumerate(parameters))
    body = [f"(void){_SLOTS};", f"return {called(name, *arguments)};"]
    return braced(f"{_EXPORTED} {name}{CALL}(const loopwright_slot *{_SLOTS})", body)


def admit_entry(name: str, parameters: Sequence[FormalParameter], context: Context) -> list[str]:
    """The tests of `Contract.sizes`. calls.c says what it gives."""
    program = context.program
    formulas = {s.name: s.value for s in program.sizes if not isinstance(s.value, Extent | None)}
    shapes = _declared_shapes(program)
    if shapes is None or (readable := _readable(program, formulas, shapes)) is None:
        return []
    condition = all_of((program.precondition, *shapes.values()))
    extents = [maximum(n, 0) for a in program.arrays if a.role == "result" for n in a.extents]
    code, tests = generate_all(program), map(Holds, (condition, *readable.values()))
    certain, likely = instances(program), instances(program, likely_trips(program))
    limit = size_limit(program, code, (*tests, *map(Index, extents), certain, likely))
    sizes, lines = [size.name for size in program.sizes], list[str]()

    def require(test: Condition) -> None:
        if test != TRUE:
            lines.append(f"if (!({context.indices.condition(test)})) return 0;")

    with context.watching() as used:
        for size in sorted(sizes, key=formulas.__contains__):
            if size in formulas:
                require(readable[size])
                value = size_formula(context, formulas[size])
                lines.append(f"const {context.index_type} {context.names.of(size)} = {value};")
            require(_within(size, limit))
    lines[:0] = (
        f"{context.as_parameter[each.name]} = {_slot(number, each)};"
        for number, each in enumerate(parameters)
        if each.name in used or each.name in sizes
    )
    lines.insert(0, f"(void){_SLOTS}, (void)loopwright_extents;")
    require(condition)
    given = map(context.indices.affine, (*map(var, sizes), *extents))
    lines += [f"loopwright_extents[{n}] = {each};" for n, each in enumerate(given)]
    bounds = [
        ("work", certain, _CERTAIN),
        *[("likely_work", likely, _LIKELY)] * (likely != certain),
    ]
    verdicts = count(1)
    for title, bound, most in bounds:
        lines.append(f"const double loopwright_{title} = {size_formula(context, bound)};")
        lines += (f"if (loopwright_{title} <= {n}) return {next(verdicts)};" for n in most)
    lines.append(f"return {len(_CERTAIN + _LIKELY) + 1};")
    head = f"{name}{ADMIT}(const loopwright_slot *{_SLOTS}, intptr_t *loopwright_extents)"
    return braced(f"{_EXPORTED} {head}", lines)


def _slot(number: int, parameter: FormalParameter) -> str:
    return f"{_SLOTS}[{number}].lw_{parameter.slot}"


def _within(size: str, limit: int) -> Condition:
    return (var(size) >= -limit) & (var(size) <= limit)


def _declared_shapes(program: Program) -> dict[str, Condition] | None:
    """For each argument, that it has its declared shape. None if no size tells."""
    shaped = [each for each in program.arrays if each.role == "argument" and each.length is None]
    if any(None in each.shape for each in shaped):
        return None
    measures = {size.value: var(size.name) for size in program.sizes}
    found = {each.name: TRUE for each in shaped}
    for array, dimension, length in demanded_extents(program):
        if array in shaped:
            if (actual := measures.get(Extent(array.name, dimension))) is None:
                return None
            found[array.name] &= actual.equals(maximum(length, 0))
    return found


def _readable(
    program: Program, formulas: Mapping[str, Expr], shapes: Mapping[str, Condition]
) -> dict[str, Condition] | None:
    """For each formula, that it can read its cells. None if earlier sizes do not tell."""
    found: dict[str, Condition] = {}
    for size, formula in formulas.items():
        cells = [part for part in walk(formula) if isinstance(part, Access)]
        if any(each.lookups or each.array not in shapes for each in cells):
            return None
        test = all_of(each.check & shapes[each.array] for each in cells)
        extents = (n for each in cells for n in program.array[each.array].extents)
        if test.names.union(*(n.names for n in extents)) & (formulas.keys() - found.keys()):
            return None
        found[size] = test
    return found
