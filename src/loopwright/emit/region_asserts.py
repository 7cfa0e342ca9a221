"""Static assertions that the types and macros of a rewritten region are still what they were."""

from loopwright.emit.dialect import Dialect
from loopwright.ir.region import BakedFacts, Operand, Subscript


def assertions(baked: BakedFacts, dialect: Dialect) -> list[str]:
    use = dialect.use
    types = sorted(baked.types, key=lambda each: len(each.route))
    claims = [claim for each in types for claim in _typed(each, baked, dialect)]
    claims += baked.facts
    claims += [f"{use('SAME')}(({macro}), ({text}))" for macro, text in baked.expansions]
    lines = [f"{use('ASSERT')}({' && '.join(dict.fromkeys(claims))});"] if claims else []
    for name, is_defined in baked.defined:
        change = "is no longer" if is_defined else "is now"
        message = f'#error "{name} {change} defined: run loopwright again"'
        lines += [f"#if{'n' * is_defined}def {name}", message, "#endif"]
    return lines


def _typed(operand: Operand, baked: BakedFacts, dialect: Dialect) -> list[str]:
    use = dialect.use
    parts = [f"{use('IS')}({operand.spelled([])}, {operand.c_type})"]
    for number, step in enumerate(operand.route):
        # What holds for any pointer still does if the variable becomes an array.
        if step is Subscript.ARRAY or (step is Subscript.POINTER and number):
            negation = "!" * (step is Subscript.ARRAY)
            parts.append(f"{negation}{use('IS_POINTER')}({operand.spelled([], number)})")
    if operand.variable in baked.restricted:
        parts.append(f"{use('IS_RESTRICT')}({operand.variable})")
    if operand.variable in baked.operands:
        parts.append(f"{use('IS_OPERAND')}({operand.variable})")
    return parts
