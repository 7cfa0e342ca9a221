"""The functions through which Python reaches a kernel. They take its parameters as an array of
slots, so that runtime/calls.c can call any kernel."""

from collections.abc import Sequence

from loopwright.emit.context import Context
from loopwright.emit.expressions import Expressions
from loopwright.emit.overflow import brief_limit, size_limit
from loopwright.emit.signature import FormalParameter, demanded_extents
from loopwright.emit.text import braced, called
from loopwright.ir.affine import Condition, all_of, maximum, var
from loopwright.ir.expr import Access, Holds, Index, walk
from loopwright.ir.program import Extent, Program
from loopwright.poly.loopgen import generate_all

# What follows the kernel's name in theirs.
CALL, ADMIT = "_call", "_admit"
# They may follow the user's macros.
SLOT = "typedef union { long long lw_integer; double lw_real; void *lw_address; } loopwright_slot;"
_EXPORTED = '__attribute__((visibility("default"))) int'
_SLOTS = "loopwright_slots"


def call_entry(name: str, parameters: Sequence[FormalParameter]) -> list[str]:
    arguments = (_slot(number, each) for number, each in enumerate(parameters))
    body = [f"(void){_SLOTS};", f"return {called(name, *arguments)};"]
    return braced(f"{_EXPORTED} {name}{CALL}(const loopwright_slot *{_SLOTS})", body)


def admit_entry(name: str, parameters: Sequence[FormalParameter], context: Context) -> list[str]:
    """The tests of `Contract.sizes`, if they read no array. calls.c says what it gives."""
    program, spell = context.program, Expressions(context, wraps=True)
    formulas = {s.name: s.value for s in program.sizes if not isinstance(s.value, Extent | None)}
    read = {part for each in formulas.values() for part in walk(each) if isinstance(part, Access)}
    values = {each.name for each in parameters if each.passed == "value"}
    if (condition := _admissible(program)) is None or any(
        each != Access(each.array, each.dtype) or each.array not in values for each in read
    ):
        return []
    extents = [maximum(n, 0) for a in program.arrays if a.role == "result" for n in a.extents]
    code = generate_all(program)
    limit = size_limit(program, code, (Holds(condition), *map(Index, extents)))
    sizes, needed = [size.name for size in program.sizes], {each.array for each in read}
    lines = [f"(void){_SLOTS}, (void)loopwright_extents;"]
    for number, each in enumerate(parameters):
        if each.name in needed or each.name in sizes:
            declared = f"{context.dialect.type(each.dtype)} {context.names.of(each.name)}"
            lines.append(f"const {declared} = {_slot(number, each)};")
    for size in sizes:
        if size in formulas:
            value = spell.value(formulas[size])
            lines.append(f"const {context.index_type} {context.names.of(size)} = {value};")
        lines.append(f"if (!({context.indices.condition(_within(size, limit))})) return 0;")
    lines.append(f"if (!({context.indices.condition(condition)})) return 0;")
    lines += [
        f"loopwright_extents[{n}] = {context.indices.affine(e)};" for n, e in enumerate(extents)
    ]
    short = brief_limit(program, code)
    is_brief = context.indices.condition(all_of(_within(size, short) for size in sizes))
    lines.append(f"return {is_brief} ? 1 : 2;" if short >= 0 else "return 2;")
    head = f"{name}{ADMIT}(const loopwright_slot *{_SLOTS}, intptr_t *loopwright_extents)"
    return braced(f"{_EXPORTED} {head}", lines)


def _slot(number: int, parameter: FormalParameter) -> str:
    return f"{_SLOTS}[{number}].lw_{parameter.slot}"


def _within(size: str, limit: int) -> Condition:
    return (var(size) >= -limit) & (var(size) <= limit)


def _admissible(program: Program) -> Condition | None:
    """The precondition, and that each argument has its declared shape. None if no size tells."""
    shaped = [each for each in program.arrays if each.role == "argument" and each.length is None]
    if any(None in each.shape for each in shaped):
        return None
    measures = {size.value: var(size.name) for size in program.sizes}
    parts = [program.precondition]
    for array, dimension, length in demanded_extents(program):
        if array in shaped:
            if (actual := measures.get(Extent(array.name, dimension))) is None:
                return None
            parts.append(actual.equals(maximum(length, 0)))
    return all_of(parts)
