"""Check 5: a cell of an argument is stored to only if the source stores to it.

Storing the value that a cell already has changes no result of the call. But it undoes what another
thread stored meanwhile, and it faults in read-only memory.
"""

from loopwright.ir.affine import Condition
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import leaves_of
from loopwright.poly.arithmetic import implies
from loopwright.poly.footprint import cell_names, footprint
from loopwright.poly.points import is_subset
from loopwright.poly.usage import access_relation
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import changed_statements
from loopwright.verify.violations import Defect, Flaw


def check_stores(source: Program, correspondence: Correspondence, masked: frozenset[str]) -> None:
    """`masked` names the statements whose mask has been shown to hold the rule."""
    after = correspondence.new
    changed = changed_statements(correspondence.old, after) - masked
    for store in after.statements:
        array = after.array[store.target.array]
        if store.name not in changed or array.role != "argument":
            continue
        if _repeats(store, correspondence.restated(store.name)):
            continue
        access, names = access_relation(store, store.references[-1]), cell_names(len(array.shape))
        cell = dict(zip(names, access.indices, strict=True))
        stored = _always_stored(source, array.name).substitute(cell)
        if not is_subset(access.where, stored, access.iterators + access.lookups, after.frame):
            raise Defect(Flaw.ADDED_STORE, store, access=store.target)


def is_always_stored(program: Program, array: str, cells: Condition) -> bool:
    """Whether the program stores to each of `cells`, over `cell_names`, whatever the data."""
    names = cell_names(len(program.array[array].shape))
    return is_subset(cells, _always_stored(program, array), names, program.frame)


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
