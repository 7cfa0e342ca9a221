"""Removes the code that translation made in case it was needed, and that nothing needs."""

from collections import defaultdict

from loopwright.frontend.python.code_builder import OptionalStore
from loopwright.frontend.python.sizes import names_in
from loopwright.ir.code import (
    Assign,
    Code,
    Exit,
    For,
    Item,
    Let,
    While,
    bodies,
    expressions,
    items,
    map_bodies,
)
from loopwright.ir.expr import Access, Expr, arrays_read, walk
from loopwright.ir.statement import Series


def pruned(code: Code) -> Code:
    """Without the optional stores and names that nothing needs; a group keeps one number."""
    stores: defaultdict[str, list[tuple[OptionalStore | Let, set[str]]]] = defaultdict(list)
    needed: set[str] = set()
    alive: set[int] = set()
    waiting: list[str] = []
    for_checks: list[str] = []

    def gather(code: Code, around: set[str]) -> None:
        for item in code:
            if isinstance(item, OptionalStore | Let):
                name = item.name if isinstance(item, Let) else item.target.array
                stores[name].append((item, around | _mentioned(item.value)))
            elif isinstance(item, Assign | Exit):
                is_aside = isinstance(item, Assign) and item.series is Series.ASIDE
                (for_checks if is_aside else waiting).extend(
                    around | _mentioned(*expressions(item))
                )
            bounds = item.iterations.names if isinstance(item, For) else ()
            for body in bodies(item):
                gather(body, around.union(_mentioned(*expressions(item)), bounds))

    def spread() -> None:
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                for store, reads in stores.get(name, ()):
                    alive.add(id(store))
                    waiting.extend(reads)

    gather(code, set())
    spread()
    optional = [
        (s, reads)
        for pairs in stores.values()
        for s, reads in pairs
        if isinstance(s, OptionalStore)
    ]
    present = {store.group for store, _ in optional if id(store) in alive and store.numbered}
    for store, reads in optional:
        if store.kept and store.group not in present:
            alive.add(id(store))
            waiting += reads
    spread()
    # What only code that is set aside needs is set aside too, or it would shift the others' names.
    in_use = set(alive)
    waiting += for_checks
    spread()
    return _surviving(code, alive, alive - in_use, set())


def _mentioned(*exprs: Expr) -> set[str]:
    parts = [part for expr in exprs for part in walk(expr)]
    return {part.array for part in parts if isinstance(part, Access)}.union(*map(names_in, parts))


def _surviving(code: Code, alive: set[int], aside: set[int], numbered: set[int]) -> Code:
    kept: list[Item] = []
    for item in code:
        if isinstance(item, OptionalStore | Let) and id(item) not in alive:
            continue
        if isinstance(item, OptionalStore):
            first = item.numbered and item.group not in numbered
            numbered.update([item.group] * first)
            series = Series.ASIDE if id(item) in aside and not item.numbered else item.series
            item = Assign(
                item.target,
                item.value,
                item.place,
                first,
                series=series,
                reorders=item.reorders,
            )
        item = map_bodies(item, lambda body: _surviving(body, alive, aside, numbered))
        if not bodies(item) or any(bodies(item)) or isinstance(item, While):
            kept.append(item)
    return tuple(kept)


def without_unread(code: Code, arrays: set[str]) -> Code:
    """`code` without the nests that only fill those of `arrays` which nothing reads."""
    kept: list[Item] = []
    for item in reversed(code):
        parts = [*items((item,))]
        written = {part.target.array for part in parts if isinstance(part, Assign)}
        if not written <= arrays or any(isinstance(part, Let | Exit) for part in parts):
            arrays = arrays - arrays_read(*(each for part in parts for each in expressions(part)))
            kept.append(item)
    return tuple(reversed(kept))
