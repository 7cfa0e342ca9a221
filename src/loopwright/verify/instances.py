"""Check 0: the program is well formed, and its tree runs every instance exactly once."""

from itertools import combinations

from loopwright.ir.affine import TRUE, any_of
from loopwright.ir.control import INFINITY
from loopwright.ir.expr import Call, lookup_name
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf, leaves_named
from loopwright.poly.arithmetic import implies, is_bounded, one_to_one, satisfiable
from loopwright.poly.usage import access_relation
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import Span, changed_statements
from loopwright.verify.violations import Defect, Flaw


def check_instances(before: Program, after: Program, span: Span) -> None:
    """What is as it was `before` is not looked at again."""
    sizes = frozenset(size.name for size in after.sizes) | {INFINITY}
    if after.arrays is not before.arrays:
        _check_arrays(after, sizes)
    if len(after.statement) != len(after.statements):
        raise Defect(Flaw.DUPLICATE_STATEMENT)
    changed = changed_statements(before, after)
    leaves: dict[str, list[Leaf]] = {name: [] for name in sorted(changed | span.statements)}
    for address, leaf in leaves_named(after.body, leaves.keys()) if leaves else ():
        if leaf.statement not in after.statement or len(leaf.positions) != len(address) - 1:
            raise Defect(Flaw.MISPLACED_LEAF, name=leaf.statement)
        leaves[leaf.statement].append(leaf)
    for statement in filter(None, map(after.statement.get, leaves)):
        if statement.name in changed:
            _check_statement(statement, sizes)
        _check_leaves(statement, leaves[statement.name], sizes)


def check_origins(correspondence: Correspondence) -> None:
    """Each origin is an instance of an old statement, picked by the new one's iterators."""
    old, new = correspondence.old, correspondence.new
    sizes = frozenset(size.name for size in new.sizes)
    for name in sorted(changed_statements(old, new) & new.statement.keys()):
        if (origin := correspondence.origin(name)) is None:
            continue
        statement, original = new.statement[name], old.statement.get(origin.statement)
        used = frozenset().union(*(value.names for value in origin.instance))
        fits = original is not None and len(original.iterators) == len(origin.instance)
        if not (fits and used <= sizes.union(statement.iterators)):
            raise Defect(Flaw.BAD_ORIGIN, statement)


def _check_arrays(program: Program, sizes: frozenset[str]) -> None:
    if len(program.array) != len(program.arrays) or not sizes.isdisjoint(program.array):
        raise Defect(Flaw.DUPLICATE_ARRAY)
    for array in program.arrays:
        if unknown := {n for extent in filter(None, array.shape) for n in extent.names} - sizes:
            raise Defect(Flaw.VARYING_SHAPE, array=array.name, name=min(unknown))


def _check_statement(statement: Statement, sizes: frozenset[str]) -> None:
    known = sizes.union(statement.iterators)
    if len(known) != len(sizes) + len(statement.iterators):
        raise Defect(Flaw.SHADOWED_NAME, statement)
    lookups = {lookup_name(k) for r in statement.references for k in range(len(r.access.lookups))}
    if unknown := statement.names - lookups - known:
        raise Defect(Flaw.UNKNOWN_NAME, statement, name=min(unknown))
    if statement.value.dtype != statement.target.dtype:
        raise Defect(Flaw.WRONG_TYPE, statement)
    match statement.value:
        case Call("min" | "max", (old, _)) if old == statement.target:
            pass
        case _ if statement.if_changed:
            raise Defect(Flaw.LOST_COMPARISON, statement)
    if statement.is_masked and statement.guard is None:
        raise Defect(Flaw.OTHER_EXPRESSION, statement)
    if not is_bounded(statement.iterators, statement.domain):
        raise Defect(Flaw.UNBOUNDED_DOMAIN, statement)
    # Dataflow takes each value of a lookup to pick a cell of its own.
    write = access_relation(statement, statement.references[-1])
    if write.lookups and not one_to_one(write.indices, write.lookups, write.where):
        raise Defect(Flaw.ALIASED_LOOKUPS, statement)


def _check_leaves(statement: Statement, leaves: list[Leaf], sizes: frozenset[str]) -> None:
    domain = statement.domain
    for leaf in leaves:
        used = leaf.filter.names.union(*(position.names for position in leaf.positions))
        if unknown := used - sizes.union(statement.iterators):
            raise Defect(Flaw.UNKNOWN_NAME, statement, name=min(unknown))
        if not one_to_one(leaf.positions, statement.iterators, domain & leaf.filter):
            raise Defect(Flaw.MERGED_INSTANCES, statement)
    filters = [leaf.filter for leaf in leaves]
    if filters != [TRUE] and not implies(domain, any_of(filters)):
        raise Defect(Flaw.MISSING_INSTANCES, statement)
    if any(satisfiable(domain & one & other) for one, other in combinations(filters, 2)):
        raise Defect(Flaw.REPEATED_INSTANCES, statement)
