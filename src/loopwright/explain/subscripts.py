"""Python's subscripts as the user wrote them."""

from dataclasses import replace

from loopwright.ir.affine import Affine, Choice
from loopwright.ir.control import open_ends
from loopwright.ir.expr import Access, Call, Const, Expr, Select, names_in
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement


def unwrapped(program: Program, statement: Statement) -> Statement:
    """Without the spelling out of what a subscript from data means in Python: that a negative one
    counts from the end, and that one out of range raises."""

    def plain(part: Expr) -> Expr:
        if not isinstance(part, Access) or not (part.lookups or open_ends(statement)):
            return part
        extents = [each for each in program.array[part.array].shape if each is not None]
        lookups = tuple(_plain_lookup(each, extents) for each in part.lookups)
        indices = tuple(_plain_index(each, extents) for each in part.indices)
        return replace(part, indices=indices, lookups=lookups)

    return statement.rewritten(plain) if program.language == "python" else statement


def _plain_index(index: Affine, extents: list[Affine]) -> Affine:
    match index.terms:
        case ((Choice(test, then, otherwise), 1),) if not index.constant:
            for wraps, at, wrapped in ((test, otherwise, then), (~test, then, otherwise)):
                if wraps == (at < 0) and wrapped - at in extents:
                    return at
    return index


def _plain_lookup(lookup: Expr, extents: list[Affine]) -> Expr:
    match lookup:
        case Select(_, checked, Const(-1)):
            return _plain_lookup(checked, extents)
        case Select(Call("ge"), then, otherwise):
            own = {name for each in extents for name in each.names}
            for at, wrapped in ((otherwise, then), (then, otherwise)):
                if (added := names_in(wrapped) - names_in(at)) and added <= own:
                    return at
    return lookup
