"""Finding the subscripts from data whose checks would never run.

An expression is computed where it is used, so nothing reads the last element of `a[idx]` in
`a[idx][:-1]`. Python raises if its subscript is bad. Such a read is noted, and the next pass also
makes it where it stands.
"""

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

from loopwright.frontend.python.assumptions import Assumptions, Reach
from loopwright.ir.affine import TRUE, Affine, Condition, all_of, any_of, var
from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    For,
    If,
    Let,
    While,
    exits_to,
    expressions,
    items,
)
from loopwright.ir.errors import Place
from loopwright.ir.expr import Access, Expr, Holds, Index, rewrite
from loopwright.ir.statement import outcomes, reads_in
from loopwright.poly.arithmetic import exists


@dataclass(frozen=True)
class _Lookup:
    """A subscript as its `form` without affine parts, and the `point` that those parts make up."""

    form: Hashable
    point: tuple[Affine, ...]
    scope: Reach


def unchecked(
    gathers: list[tuple[Place, Expr, Reach]], code: Code, assumptions: Assumptions
) -> Iterator[Place]:
    """The places of those reads that `code` makes only in part, or not at all."""
    made: defaultdict[Hashable, list[_Lookup]] = defaultdict(list)
    for lookup in _made(code, Reach()) if gathers else ():
        made[lookup.form].append(lookup)
    for place, element, scope in gathers:
        wanted = _lookups(element, scope)
        if not all(_is_covered(each, made[each.form], assumptions) for each in wanted):
            yield place


def _is_covered(wanted: _Lookup, made: list[_Lookup], assumptions: Assumptions) -> bool:
    """A program for any sizes lets off the calls in which no use runs at all, or nearly every
    read would be made twice. One for an example leaves those calls to another version."""
    exact = assumptions.example is not None
    running, same = [], []
    for use in (each for each in made if _is_as_sure(each.scope, wanted.scope)):
        own = {n: var(f"{n}'") for n in use.scope.iterators if n not in wanted.scope.iterators}
        names, domain = tuple(f"{n}'" for n in own), use.scope.domain.substitute(own)
        pairs = zip(wanted.point, use.point, strict=True)
        equal: Condition = all_of(one.equals(other.substitute(own)) for one, other in pairs)
        if equal == TRUE and (not exact or use.scope.domain == wanted.scope.domain):
            return True
        running.append(exists(names, domain))
        same.append(exists(names, domain & equal))
    if exact:
        return assumptions.assume(any_of(same), wanted.scope, simply=False)
    return bool(same) and assumptions.holds(any_of(same), wanted.scope.within(any_of(running)))


def _is_as_sure(scope: Reach, other: Reach) -> bool:
    return scope.guarded <= other.guarded and scope.skippable <= other.skippable


def _made(code: Code, scope: Reach) -> Iterator[_Lookup]:
    for item in code:
        # A test is made by the statements under it, so only where one of those is reached.
        if not isinstance(item, If) or _is_reached(item.then + item.otherwise):
            for expr in expressions(item):
                yield from _lookups(expr, scope)
        if isinstance(item, If):
            guarded = scope.guarded or not isinstance(item.test, Holds)
            for arm, where in zip((item.then, item.otherwise), outcomes(item.test), strict=True):
                yield from _made(arm, replace(scope.within(where), guarded=guarded))
        elif isinstance(item, For):
            yield from _made(item.body, scope.within(item.iterations, item.iterator))
        elif isinstance(item, While):
            yield from _made(item.body, scope.within(var(item.iterator) >= 0, item.iterator))
        elif isinstance(item, Block):
            yield from _made(item.body, scope)
        labels = {part.label for part in items((item,)) if isinstance(part, Exit)}
        if any(exits_to((item,), label) for label in labels):
            scope = scope.opened()


def _is_reached(code: Code) -> bool:
    """Whether no affine test or empty loop can keep all of its statements from being tried."""
    for item in code:
        if isinstance(item, If):
            arms = _is_reached(item.then), _is_reached(item.otherwise)
            open_ = (where == TRUE for where in outcomes(item.test))
            if all(arms) or any(map(operator.and_, arms, open_)):
                return True
        elif isinstance(item, Assign | Let | Exit):
            return True
    return False


def _lookups(expr: Expr, scope: Reach) -> Iterator[_Lookup]:
    for read in reads_in(expr):
        inside = replace(scope.within(read.when), guarded=scope.guarded or not read.certain)
        for lookup in read.access.lookups:
            form, point = _parted(lookup)
            yield _Lookup((read.access.array, form), point, inside)


def _parted(lookup: Expr) -> tuple[Expr, tuple[Affine, ...]]:
    point: list[Affine] = []

    def blank(part: Expr) -> Expr:
        match part:
            case Access():
                point.extend(part.indices)
                return Access(part.array, part.dtype, lookups=part.lookups)
            case Index(value):
                point.append(value)
                return Index(Affine())
            case Holds():
                return Holds(TRUE)
        return part

    return rewrite(lookup, blank), tuple(point)
