"""Check 4: accesses that a step adds or moves are in bounds."""

from loopwright.ir.affine import FALSE
from loopwright.ir.expr import Access
from loopwright.ir.program import Program
from loopwright.ir.statement import Path, Reference, Statement
from loopwright.ir.tree import leaves_of
from loopwright.poly.arithmetic import implies
from loopwright.poly.footprint import cell_names, footprint
from loopwright.poly.points import is_subset
from loopwright.poly.usage import access_relation
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.span import changed_statements
from loopwright.verify.violations import Defect, Flaw


def check_declarations(before: Program, after: Program) -> None:
    """The kernel's interface is as it was, and every access fits the array that it names."""

    def interface(program: Program) -> object:
        return program.frame, [array for array in program.arrays if array.role != "local"]

    if interface(before) != interface(after):
        raise Defect(Flaw.OTHER_INTERFACE)
    for statement in _affected(before, after):
        for access in (reference.access for reference in statement.references):
            array = after.array.get(access.array)
            if not array or (array.dtype, len(array.shape)) != (access.dtype, len(access.indices)):
                raise Defect(Flaw.UNDECLARED_ACCESS, statement, array=access.array)


def check_bounds(source: Program, correspondence: Correspondence) -> None:
    before, after = correspondence.old, correspondence.new
    for statement in _affected(before, after):
        known = _made_before(statement, correspondence.restated(statement.name))
        for reference in statement.references:
            name = reference.access.array
            same_storage = (
                name in before.array and before.array[name].shape == after.array[name].shape
            )
            if same_storage and (reference.path, reference.access) in known:
                continue
            # A mask may have made uncertain what the source certainly touches of an argument.
            earlier = before if after.array[name].role == "local" else source
            if not _is_safe(statement, reference, earlier, after, same_storage):
                raise Defect(Flaw.OUT_OF_BOUNDS, statement, access=reference.access)


def _affected(before: Program, after: Program) -> list[Statement]:
    """The statements that have changed, or use an array whose declaration has."""
    changed = changed_statements(before, after)
    arrays = {array.name for array in {*before.arrays} ^ {*after.arrays}}
    return [s for s in after.statements if s.name in changed or not arrays.isdisjoint(s.arrays)]


def _made_before(statement: Statement, origin: Statement | None) -> set[tuple[Path, Access]]:
    """The accesses that the old program made in all of the same instances."""
    if origin and (origin.domain == statement.domain or implies(statement.domain, origin.domain)):
        return {(reference.path, reference.access) for reference in origin.references}
    return set()


def _is_safe(
    statement: Statement, reference: Reference, before: Program, after: Program, same_storage: bool
) -> bool:
    array, indices = after.array[reference.access.array], reference.access.indices
    access = access_relation(statement, reference)
    names = access.iterators + access.lookups
    # C says nothing of how much memory lies behind an argument.
    trusted = (after.language == "python" or array.role == "local") and None not in array.shape
    outside = access.where & ~(array.contains(indices) if trusted else FALSE)
    if trusted and is_subset(outside, FALSE, names, after.frame):
        return True
    if not same_storage:
        return False
    touched = footprint(before, leaves_of(before.body), array.name, 0, lambda r: r.exact)
    touched = touched.substitute(dict(zip(cell_names(len(indices)), indices, strict=True)))
    return is_subset(outside, touched, names, after.frame)
