"""Check 5: a cell of an argument is stored to only if the source stores to it.

Storing the value that a cell already has changes no result of the call. But it undoes what another
thread stored meanwhile, and it faults in read-only memory.
"""

from loopwright.ir.affine import Condition
from loopwright.ir.errors import UnprovenSchedule
from loopwright.ir.printer import format_expr
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import leaves_of
from loopwright.poly.arithmetic import implies
from loopwright.poly.footprint import cell_names, footprint
from loopwright.poly.usage import access_relation
from loopwright.verify.never import never
from loopwright.verify.sides import origin_of
from loopwright.verify.span import changed_statements


def check_stores(source: Program, before: Program, after: Program, masked: frozenset[str]) -> None:
    """`masked` names the statements whose mask has been shown to hold the rule."""
    changed = changed_statements(before, after) - masked
    for store in after.statements:
        array = after.array[store.target.array]
        if store.name not in changed or array.role != "argument":
            continue
        if _repeats(store, origin_of(store.name, before)):
            continue
        touch, names = access_relation(store, store.references[-1]), cell_names(len(array.shape))
        cell = dict(zip(names, touch.indices, strict=True))
        stored = _always_stored(source, array.name).substitute(cell)
        if not never(touch.where, touch.iterators + touch.lookups, after.frame, unless=stored):
            message = f"{store.label} would store to {format_expr(store.target)}"
            raise UnprovenSchedule(f"{message}, which the source may leave alone", store.place)


def is_always_stored(program: Program, array: str, cells: Condition) -> bool:
    """Whether the program stores to each of `cells`, over `cell_names`, whatever the data."""
    names = cell_names(len(program.array[array].shape))
    return never(cells, names, program.frame, unless=_always_stored(program, array))


def _always_stored(program: Program, array: str) -> Condition:
    leaves = (e for e in leaves_of(program.body) if program.statement[e.statement].overwrites)
    return footprint(program, leaves, array, 0, lambda reference: reference.writes)


def _repeats(store: Statement, origin: Statement | None) -> bool:
    """Whether it stores just where its origin did. Dataflow compares their guards and lookups."""
    if origin is None:
        return False
    new, old = store.target, origin.target
    same_cell = (new.array, new.indices) == (old.array, old.indices)
    if origin.if_changed and not store.if_changed:
        return False
    return same_cell and (store.domain == origin.domain or implies(store.domain, origin.domain))
