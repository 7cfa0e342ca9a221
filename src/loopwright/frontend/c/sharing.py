"""What code does with the variables that OpenMP's clauses name."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

from loopwright.frontend.c.variables import Storage
from loopwright.ir.code import Assign, Block, Code, If, Item, While, bodies, expressions, map_bodies
from loopwright.ir.expr import Call, Cast, Expr, Select, arrays_read, rewrite
from loopwright.normalise.liveness import Live, live_before

# For each operator of a `reduction` clause, the operations that combine as it does.
OPERATIONS = {
    "+": ("add", "sub"),
    "-": ("add", "sub"),
    "*": ("mul",),
    "&": ("bitand",),
    "|": ("bitor",),
    "^": ("bitxor",),
    "min": ("min", "fmin"),
    "max": ("max", "fmax"),
}


def only_accumulates(code: Code, names: set[str], operations: Collection[str]) -> bool:
    """Whether it does nothing with these storages but combine other values into them.

    Then it does not matter that each thread starts from the identity.
    """

    def is_update(value: Expr, target: Expr) -> bool:
        match value:
            case Call(op, args) if op in operations:
                own = [each for each in args if arrays_read(each) & names]
                is_subtracted = op == "sub" and own != [args[0]]
                return len(own) == 1 and not is_subtracted and is_update(own[0], target)
            case Select(test, then, otherwise) if not arrays_read(test) & names:
                return is_update(then, target) and is_update(otherwise, target)
            case Select(Call("lt" | "le" | "gt" | "ge" as op, args), then, otherwise) if args in (
                (then, otherwise),
                (otherwise, then),
            ):
                keeps = "min" if (op in ("lt", "le")) == (args[0] == then) else "max"
                return is_update(Call(keeps, args, then.dtype), target)
        return value == target

    def conforms(item: Item) -> bool:
        match item:
            case If(test, (Assign(target, value),), ()) if (
                target.array in arrays_read(test) & names
            ):
                return is_update(_uncast(Select(test, value, target)), _uncast(target))
            case Assign(target, value) if target.array in names:
                is_located = not arrays_read(*target.lookups) & names
                return is_located and is_update(_uncast(value), _uncast(target))
        inside = (each for body in bodies(item) for each in body)
        return not arrays_read(*expressions(item)) & names and all(map(conforms, inside))

    return all(map(conforms, code))


def with_leave_to_reorder(code: Code, names: set[str], op: str) -> Code:
    """For a `reduction` clause. Minima, maxima and integers can be split without that leave."""

    def marked(item: Item) -> Item:
        if isinstance(item, Assign) and item.target.array in names:
            return replace(item, reorders=item.target.dtype.is_inexact)
        return map_bodies(item, lambda body: tuple(map(marked, body)))

    return tuple(map(marked, code)) if op in ("+", "-", "*") else code


def _uncast(expr: Expr) -> Expr:
    return rewrite(expr, lambda part: part.value if isinstance(part, Cast) else part)


def clobbered(code: Code, storages: Mapping[str, Storage], repeats: bool) -> set[str]:
    """The variables whose values are still needed where one of their private copies is written."""
    copied = {each.variable.name for each in storages.values() if each.variable.original}
    found = set()
    at_end = live_before(code, frozenset()) if repeats else frozenset()
    for item, live in with_live_after(code, at_end):
        if (
            isinstance(item, Assign)
            and (variable := storages[item.target.array].variable).name in copied
        ):
            needed = {storages[each].variable for each in live}
            found |= {each.name for each in needed.intersection(variable.originals)}
    return found


def with_live_after(
    code: Code, live: Live = frozenset(), exits: Mapping[str, Live] = MappingProxyType({})
) -> Iterator[tuple[Item, Live]]:
    """Each item, with the storages that are live after it."""
    for item in reversed(code):
        before = live_before((item,), live, exits)
        yield item, live
        inner = {**exits, item.label: live} if isinstance(item, Block | While) else exits
        for body in bodies(item):
            yield from with_live_after(body, before if isinstance(item, While) else live, inner)
        live = before
