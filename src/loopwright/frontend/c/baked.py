"""What a region's program took from types and macros, for the rewritten file to assert."""

from collections.abc import Collection, Iterable, Mapping

from loopwright.frontend.c.declarations import Scope
from loopwright.frontend.c.locate import Location
from loopwright.frontend.c.macros import dependencies
from loopwright.frontend.c.preprocess import Macro, TranslationUnit
from loopwright.frontend.c.statements import StatementReader
from loopwright.frontend.c.types import ArrayOf, Number, Struct
from loopwright.frontend.c.variables import Storage
from loopwright.ir.region import BakedFacts, Operand


def baked(
    unit: TranslationUnit,
    location: Location,
    macros: Mapping[str, Macro],
    code: StatementReader,
    storages: Iterable[Storage],
    pinned: Collection[str],
    dropped: Collection[str],
) -> BakedFacts:
    """The values of `pinned` constants are in the program. `dropped` macros left no trace."""
    scope = location.site.scope
    types, constants = [], []
    facts: list[str] = []
    checks = [f"{each.name} != 0" for each in code.present if each not in code.given]
    for storage in (*storages, *code.inspected):
        variable, ctype = [storage.variable, *storage.variable.originals][-1], storage.ctype
        name, declaration = variable.name, variable.declaration
        if not variable.is_macro and (declaration is None or scope.find(name) is not declaration):
            types += _through_outer_type(storage, code, scope)
            continue
        ranks = (1,) * len(storage.route)
        types.append(Operand(name, storage.route, ranks, ctype.dtype, ctype.spelling))
        constants += [name] * variable.is_macro
        if storage.name in pinned and variable.constant is not None:
            suffix = "u" * (ctype.dtype.kind == "uint")
            (checks if variable.is_object else facts).append(
                f"{name} == {variable.constant.value}{suffix}"
            )
    for typedef, named in code.types.typedefs.items():
        if (
            isinstance(named, Number)
            and scope.find(typedef.name) is typedef
            and "$" not in typedef.name
        ):
            types.append(Operand(f"({typedef.name})0", (), (), named.dtype, named.spelling))
    # An array whose length is a `const` variable has no constant size.
    checks += [f"sizeof {text} == {size}" for text, size in code.sizeofs.items()]
    if code.types.char_is_unsigned is not None:
        facts.append(f"(char)-1 {'>' if code.types.char_is_unsigned else '<'} 0")
    expansions, defined = dependencies(unit, location, code.helpers, macros, {*constants, *dropped})
    tokens = code.surroundings.tokens
    if any("assert" in tokens[each.span.start].text for each in code.leavings):
        defined.append(("NDEBUG", False))
    return BakedFacts(
        types=tuple(types),
        facts=tuple(facts),
        expansions=tuple(expansions),
        defined=tuple(defined),
        operands=tuple(constants),
        checks=tuple(checks),
    )


def _through_outer_type(storage: Storage, code: StatementReader, scope: Scope) -> list[Operand]:
    """The element type of one of the region's own variables, if an array type or a struct from
    outside the region decides it."""
    ctype, route = storage.variable.ctype, storage.route
    outside = {
        each.name: t for each, t in code.types.typedefs.items() if scope.find(each.name) is each
    }
    while route:
        spellings = [name for name, named in outside.items() if named is ctype]
        if isinstance(ctype, Struct) and scope.find(ctype.tag.name) is ctype.tag:
            spellings.append(ctype.tag.name)
        if spellings:
            element, ranks = storage.ctype, (1,) * len(route)
            return [
                Operand(f"(*({spellings[0]} *)0)", route, ranks, element.dtype, element.spelling)
            ]
        if not isinstance(ctype, ArrayOf):
            break
        ctype, route = ctype.target, route[1:]
    return []
