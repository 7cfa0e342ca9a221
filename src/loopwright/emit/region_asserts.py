"""Static assertions that the types and macros of a rewritten region are still what they were."""

from loopwright.ir.region import BakedFacts, Operand, Subscript

# `$` is the prefix of generated names.
_MACROS = {
    "KEPT": '(...) _Static_assert(__VA_ARGS__, "this has changed: run loopwright again")',
    "TYPE": "(x, type) _Generic((x), type: 1, default: 0)",
    "POINTER": "(x) __builtin_types_compatible_p(__typeof__(x), __typeof__(&(x)[0]))",
    "RESTRICT": "(x) __builtin_types_compatible_p(__typeof__(&x), __typeof__(x) __restrict *)",
    "SAME": "(x, y) !__builtin_strcmp($TEXT(x), $TEXT(y))",
    "TEXT": "(...) #__VA_ARGS__",
    # `-DN=10+5` does not mean in `2 * N` what the size 15 would.
    "OPERAND": "(x) (~x == ~(x) && 2ull * x == 2ull * (x))",
}


def assertions(baked: BakedFacts, prefix: str) -> list[str]:
    own = prefix.upper()
    claims = [_typed(each, baked, own) for each in baked.types]
    claims += baked.facts
    claims += [f"{own}SAME(({use}), ({text}))" for use, text in baked.expansions]
    lines = [f"{own}KEPT({claim});" for claim in dict.fromkeys(claims)]
    definitions: dict[str, str] = {}
    for name, rest in _MACROS.items():
        if any(f"{own}{name}(" in line for line in (*lines, *definitions.values())):
            definitions[own + name] = f"#define {own}{name}{rest.replace('$', own)}"
    lines = [*definitions.values(), *lines, *(f"#undef {name}" for name in definitions)]
    for name, is_defined in baked.defined:
        change = "is no longer" if is_defined else "is now"
        message = f'#error "{name} {change} defined: run loopwright again"'
        lines += [f"#if{'n' * is_defined}def {name}", message, "#endif"]
    return lines


def _typed(operand: Operand, baked: BakedFacts, own: str) -> str:
    parts = [f"{own}TYPE({operand.spelled([])}, {operand.c_type})"]
    for number, step in enumerate(operand.route):
        if isinstance(step, Subscript):
            negation = "!" * (step is Subscript.ARRAY)
            parts.append(f"{negation}{own}POINTER({operand.spelled([], number)})")
    if operand.variable in baked.restricted:
        parts.append(f"{own}RESTRICT({operand.variable})")
    if operand.variable in baked.operands:
        parts.append(f"{own}OPERAND({operand.variable})")
    return " && ".join(parts)
