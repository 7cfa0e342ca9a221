"""Check 0: the program is well formed, and its tree runs every instance exactly once."""

from collections.abc import Iterator
from itertools import chain, combinations

from loopwright.ir.affine import TRUE, any_of
from loopwright.ir.control import INFINITY
from loopwright.ir.errors import NotApplicable
from loopwright.ir.expr import Call, lookup_name
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, leaves_named
from loopwright.poly.arithmetic import implies, is_bounded, one_to_one, satisfiable
from loopwright.poly.usage import access_relation
from loopwright.verify.span import Span, changed_statements


def check_instances(before: Program, after: Program, span: Span) -> None:
    """What is as it was `before` is not looked at again."""
    sizes = frozenset(size.name for size in after.sizes) | {INFINITY}
    if after.arrays is not before.arrays:
        _check_arrays(after, sizes)
    if len(after.statement) != len(after.statements):
        raise NotApplicable("two statements would have one name")
    changed = changed_statements(before, after)
    leaves: dict[str, list[Leaf]] = {name: [] for name in sorted(changed | span.statements)}
    for address, leaf in leaves_named(after.body, leaves.keys()) if leaves else ():
        if leaf.statement not in after.statement or len(leaf.positions) != len(address) - 1:
            raise NotApplicable(f"{leaf.statement} has no place in the loops around it")
        leaves[leaf.statement].append(leaf)
    for statement in filter(None, map(after.statement.get, leaves)):
        own = _statement_faults(statement, sizes) if statement.name in changed else ()
        for fault in chain(own, _leaf_faults(statement, leaves[statement.name], sizes)):
            raise NotApplicable(fault, statement.place)


def _check_arrays(program: Program, sizes: frozenset[str]) -> None:
    if len(program.array) != len(program.arrays) or not sizes.isdisjoint(program.array):
        raise NotApplicable("two arrays or sizes would have one name")
    for array in program.arrays:
        if unknown := {n for extent in filter(None, array.shape) for n in extent.names} - sizes:
            raise NotApplicable(f"the shape of {array.name} would depend on {min(unknown)}")


def _statement_faults(statement: Statement, sizes: frozenset[str]) -> Iterator[str]:
    name, known = statement.label, sizes.union(statement.iterators)
    if len(known) != len(sizes) + len(statement.iterators):
        yield f"an iterator of {name} would hide another name"
    lookups = {lookup_name(k) for r in statement.references for k in range(len(r.access.lookups))}
    if unknown := statement.names - lookups - known:
        yield f"{name} has no iterator or size named {min(unknown)}"
    if statement.value.dtype != statement.target.dtype:
        yield f"{name} would store {statement.value.dtype} as {statement.target.dtype}"
    match statement.value:
        case Call("min" | "max", (old, _)) if old == statement.target:
            pass
        case _ if statement.if_changed:
            yield f"{name} could no longer tell whether its target changes"
    if not is_bounded(statement.iterators, statement.domain):
        yield f"{name} would run for ever"
    # Dataflow takes each value of a lookup to pick a cell of its own.
    write = access_relation(statement, statement.references[-1])
    if write.lookups and not one_to_one(write.indices, write.lookups, write.where):
        yield f"different subscripts of {name} would write one cell"


def _leaf_faults(statement: Statement, leaves: list[Leaf], sizes: frozenset[str]) -> Iterator[str]:
    name, domain = statement.label, statement.domain
    for leaf in leaves:
        used = leaf.filter.names.union(*(position.names for position in leaf.positions))
        if unknown := used - sizes.union(statement.iterators):
            yield f"{name} has no iterator or size named {min(unknown)}"
        if not one_to_one(leaf.positions, statement.iterators, domain & leaf.filter):
            yield f"the new order is not one-to-one: two instances of {name} would run as one"
    filters = [leaf.filter for leaf in leaves]
    if filters != [TRUE] and not implies(domain, any_of(filters)):
        yield f"some instances of {name} would never run"
    if any(satisfiable(domain & one & other) for one, other in combinations(filters, 2)):
        yield f"some instances of {name} would run twice"
