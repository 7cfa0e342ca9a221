"""Masks, under which a local is written back to just the cells that the source stores to.

A mask has a flag for each cell of its local. A statement that the step adds, to fill the local or
to start a partial result, clears the flag, and one that stands for the source's sets it.

The other checks see the program without its mask. Two things make that enough:

- Where the flag is clear, the write-back would change nothing. `_check_idle` proves this.
- Where it is set, a statement of the source has stored to that cell of the local. The dataflow
  check shows that in the old program it stored to the cell that is written back.

A flag that waited for a running maximum to grow would keep the loop from being a reduction. So it
is set regardless, and the write-back stores only a value that beats the cell's.
"""

from collections.abc import Iterator
from dataclasses import replace

from loopwright.ir.control import tests_in
from loopwright.ir.expr import Access, Call, Const, Expr
from loopwright.ir.program import Program
from loopwright.ir.statement import Purpose, Statement, identity
from loopwright.ir.tree import Body, Leaf, map_leaves
from loopwright.ir.types import bool_
from loopwright.poly import relations
from loopwright.poly.budget import query
from loopwright.poly.flow import Initial, Reader, Relation
from loopwright.verify.correspondence import Correspondence
from loopwright.verify.fragments import Fragment
from loopwright.verify.span import Span, changed_span
from loopwright.verify.speculation import is_copy, is_speculatable, is_static, may_trap
from loopwright.verify.violations import Defect, Flaw


def masked(plain: Correspondence, local: str, mask: str) -> Program:
    """The new program, with the added statements that write `local` back under a mask."""
    after = plain.new

    def flag(cell: Access) -> Access:
        return replace(cell, array=mask, dtype=bool_)

    def marking(writer: Statement) -> Statement:
        target = flag(writer.target)
        value: Expr = Const(plain.origin(writer.name) is not None, bool_)
        # Updates of the flags commute, so whatever may reorder the writers may reorder these.
        # Dataflow takes one operator at a time, so they have the writer's if that is an "or" too.
        if writer.update is not None and value == Const(True, bool_):
            op = writer.update.op if writer.update.op in ("add", "max") else "bitor"
            value = Call(op, (target, value), bool_)
        guard = writer.guard if compares else writer.stores_when
        mark = replace(writer.auxiliary(Purpose.MASK), is_masked=False)
        return replace(mark, target=target, value=value, guard=guard, if_changed=False)

    def guarded(back: Statement) -> Statement:
        held = back.references[-2].access
        back = replace(back, guard=flag(held), is_masked=True)
        if not (compares and extrema):
            return back
        if back.update is not None:
            return replace(back, if_changed=True)
        best = replace(back, value=Call(min(extrema), (back.target, held), held.dtype))
        return replace(back, guard=replace(best, if_changed=True).stores_when)

    def marked(body: Body) -> Body:
        """The flag comes first, because the store may change its own guard or subscripts."""
        nodes: Body = ()
        for node in body:
            if not isinstance(node, Leaf):
                node = replace(node, body=marked(node.body))
            elif node.statement in marks:
                nodes += (replace(node, statement=marks[node.statement].name),)
            nodes += (node,)
        return nodes

    writers = [_as_update(each) for each in after.statements if each.target.array == local]
    backs = list(_write_backs(plain, local))
    originals = [each for each in writers if plain.origin(each.name)]
    extrema = {each.update.op for each in originals if each.update and each.if_changed}
    # A copy differs from its cell just where it beats it only if nothing else has been done to it.
    monotonic = len(extrema) == 1 and all(each.if_changed for each in originals)
    compares = monotonic or all(each.update for each in backs)
    marks = {each.name: marking(each) for each in writers}
    changed = {each.name: guarded(each) for each in backs}
    return replace(
        after,
        arrays=(*after.arrays, replace(after.array[local], name=mask, dtype=bool_, mask_of=local)),
        statements=(*(after.statement | changed).values(), *marks.values()),
        body=marked(after.body),
    )


def _as_update(writer: Statement) -> Statement:
    """A write-back of a value that beats the cell's is itself a running maximum or minimum."""
    match tests_in(writer.guard):
        case flag, Call("lt" | "gt" as op, (new, old)) if writer.is_masked:
            if (new, old) == (writer.value, writer.target):
                best = Call("min" if op == "lt" else "max", (old, new), old.dtype)
                return replace(writer, guard=flag, value=best, if_changed=True)
    return writer


def unmasked(whole: Correspondence) -> tuple[Correspondence, frozenset[str]]:
    """Without the mask that the step brings in, if any, and what ran under that mask."""
    before, after = whole.old, whole.new
    new = (each for each in after.statements if each.name not in before.statement)
    mark = next((each for each in new if _is_new_mark(each, before)), None)
    if mark is None:
        return whole, frozenset()
    mask, writer = mark.target.array, after.statement.get(mark.ancestors[-1])
    kept = tuple(
        unguarded(each) if mask in each.arrays else each
        for each in after.statements
        if each.target.array != mask
    )
    plain = _with_only(replace(after, statements=kept), {each.name for each in kept})
    plain = replace(plain, arrays=tuple(each for each in after.arrays if each.name != mask))
    local = writer.target.array if writer else mask
    fresh = local in plain.array and before.array.keys().isdisjoint((local, mask))
    if not fresh or masked(replace(whole, new=plain), local, mask) != after:
        raise Defect(Flaw.INCOMPLETE_MASK, mark, array=local, name=mask)
    names = frozenset(each.name for each in _write_backs(replace(whole, new=plain), local))
    _check_idle(whole, local, names)
    return replace(whole, new=plain), names


def unguarded(back: Statement) -> Statement:
    return replace(back, guard=None, if_changed=False, is_masked=False)


def without_idle_guards(before: Program, after: Program) -> Program:
    """`before`, without the masks that `after` takes off stores to locals, which nobody can see.

    Every step keeps the values that a masked statement reads, so it stays as idle as it was
    proved to be when it got its mask.
    """
    freed = {
        each.name: unguarded(each)
        for each in before.statements
        if each.is_masked and after.statement.get(each.name) == unguarded(each)
        if before.array[each.target.array].role == "local"
        if each.guard and not may_trap(each.guard, before)
        if is_speculatable(unguarded(each), before)
    }
    statements = tuple((before.statement | freed).values())
    return replace(before, statements=statements) if freed else before


def _is_new_mark(statement: Statement, before: Program) -> bool:
    """A part of an old one sets a mask that has been checked."""
    known = (before.statement.get(name) for name in statement.ancestors)
    is_part = any(each and each.purpose is Purpose.MASK for each in known)
    return statement.purpose is Purpose.MASK and bool(statement.ancestors) and not is_part


def _write_backs(plain: Correspondence, local: str) -> Iterator[Statement]:
    """The added statements `cell = local[...]` and `cell = cell op local[...]`."""
    for each in plain.new.statements:
        if plain.origin(each.name) or plain.new.array[each.target.array].role != "argument":
            continue
        match each.value:
            case Access(array) if array == local and is_copy(each):
                yield each
            case Call(_, (old, Access(array))) if (old, array) == (each.target, local):
                if each.update is not None and is_static(each):
                    yield each


def _with_only(program: Program, names: set[str]) -> Program:
    body = map_leaves(program.body, lambda leaf: leaf if leaf.statement in names else None)
    return replace(program, body=body)


def _check_idle(whole: Correspondence, local: str, names: frozenset[str]) -> None:
    """If none of the source's statements stores to the local, writing it back changes nothing."""
    span = changed_span(whole.old, whole.new)
    for name in sorted(names):
        if not _is_idle(whole, span, local, name):
            raise Defect(Flaw.MASKED_VALUE, whole.new.statement[name])


@query
def _is_idle(whole: Correspondence, span: Span, local: str, name: str) -> bool:
    after = whole.new

    def idling(leaf: Leaf) -> Leaf | None:
        stores = after.statement[leaf.statement].target.array == local
        return None if stores and whole.origin(leaf.statement) else leaf

    fragment = Fragment(after, map_leaves(span.new, idling), span.depth, None)
    back = after.statement[name]
    read = next(each for each in back.references if each.access.array == local)

    def restores(fill: Statement, reads: Relation) -> bool:
        """Whether the fill got its value from the write whose value the cell still holds."""
        array = back.target.array
        if not (is_copy(fill) and fill.references[0].access.array == array):
            return False
        held = fragment.sources(array, Reader(name, ("kept",)))
        return all(
            relations.without(reads.apply_range(link), held.get(source)) is None
            for source, link in fragment.sources(array, Reader(fill.name, ("value",))).items()
        )

    for source, reads in fragment.sources(local, Reader(name, read.path)).items():
        if isinstance(source, Initial):
            return False
        start = after.statement[source]
        if back.update is None and not restores(start, reads):
            return False
        if back.update and start.value != identity(back.update.op, back.target.dtype):
            return False
    return True
