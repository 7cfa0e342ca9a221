"""Finding the subscripts whose checks would never run.

An expression is computed where it is used, so nothing reads the last element of `a[idx]` in
`a[idx][:-1]`, nor `a[k]` in `if a[k]: pass`. Python raises if the subscript is bad. Such a read is
noted, and the next pass also makes it where it stands.
"""

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from loopwright.frontend.python.assumptions import Assumptions, Reach
from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Condition,
    Constraint,
    all_of,
    any_of,
    conjuncts,
    var,
)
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
from loopwright.ir.expr import Access, Const, Expr, Holds, Index, lookup_name, rewrite
from loopwright.ir.statement import outcomes, reads_in
from loopwright.poly.arithmetic import exists


class CheckedRead(NamedTuple):
    """A read with a subscript that may be bad, in the `scope` of its element."""

    place: Place
    element: Expr
    scope: Reach
    # How many exits come before it in the code.
    exits: int


@dataclass(frozen=True)
class _Check:
    """Of one subscript: its `form` without affine parts, and the `point` that those make up."""

    form: Hashable
    point: tuple[Affine, ...]
    scope: Reach
    exits: int
    # Whether it is in an arm of an expression, which the data may not choose.
    is_in_arm: bool
    # Where it is known to pass.
    passes: Condition = FALSE


def unchecked(reads: list[CheckedRead], code: Code, assumptions: Assumptions) -> Iterator[Place]:
    """The places of those reads that `code` makes only in part, or not at all."""
    made: defaultdict[Hashable, list[_Check]] = defaultdict(list)
    for check in _made(code, Reach(), []) if reads else ():
        made[check.form].append(check)
    for place, element, scope, exits in reads:
        wanted = _checks(element, scope, exits)
        if not all(_is_covered(each, made[each.form], assumptions) for each in wanted):
            yield place


def _is_covered(wanted: _Check, made: list[_Check], assumptions: Assumptions) -> bool:
    """A program for any sizes lets off the calls in which no use runs at all, or nearly every
    read would be made twice. One for an example leaves those calls to another version."""
    exact, uses = assumptions.example is not None, []
    for use in (each for each in made if _is_as_sure(each, wanted)):
        own = {n: var(f"{n}'") for n in use.scope.iterators if n not in wanted.scope.iterators}
        pairs = zip(wanted.point, use.point, strict=True)
        equal: Condition = all_of(one.equals(other.substitute(own)) for one, other in pairs)
        if equal == TRUE and (not exact or use.scope.domain == wanted.scope.domain):
            return True
        if equal != FALSE:
            uses.append((tuple(f"{n}'" for n in own), use.scope.domain.substitute(own), equal))
    if wanted.passes != FALSE and assumptions.holds(wanted.passes, wanted.scope):
        return True
    same = any_of(exists(names, domain & equal) for names, domain, equal in uses)
    if exact:
        return assumptions.assume(same, wanted.scope, simply=False)
    running = any_of(exists(names, domain) for names, domain, _ in uses)
    return bool(uses) and assumptions.holds(same, wanted.scope.within(running))


def _is_as_sure(use: _Check, wanted: _Check) -> bool:
    """Whether no test of the data and no exit can skip the one but not the other."""
    own, theirs = use.scope.guards, wanted.scope.guards
    is_under = (
        own == theirs[: len(own)] and len(own) + use.is_in_arm <= len(theirs) + wanted.is_in_arm
    )
    is_behind = use.scope.skippable and (use.exits > wanted.exits or not wanted.scope.skippable)
    return is_under and not is_behind


def _made(code: Code, scope: Reach, exits: list[Exit]) -> Iterator[_Check]:
    """`exits` gathers those that have been passed."""
    for item in code:
        # A test is made by the statements under it, so only where one of those is reached.
        if not isinstance(item, If) or _is_reached(item.then + item.otherwise):
            for expr in expressions(item):
                yield from _checks(expr, scope, len(exits))
        if isinstance(item, If):
            for arm, outcome in ((item.then, True), (item.otherwise, False)):
                inside = scope.within(outcomes(item.test)[not outcome])
                is_affine = isinstance(item.test, Holds | Const)
                yield from _made(
                    arm, inside if is_affine else inside.under(item.place, outcome), exits
                )
        elif isinstance(item, For):
            yield from _made(item.body, scope.within(item.iterations, item.iterator), exits)
        elif isinstance(item, While):
            yield from _made(item.body, scope.within(var(item.iterator) >= 0, item.iterator), exits)
        elif isinstance(item, Block):
            yield from _made(item.body, scope, exits)
        elif isinstance(item, Exit):
            exits.append(item)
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


def _checks(expr: Expr, scope: Reach, exits: int) -> Iterator[_Check]:
    for read in reads_in(expr):
        access, where = read.access, (scope.within(read.when), exits, not read.certain)
        for lookup in access.lookups:
            form, point = _parted(lookup)
            yield _Check((access.array, form), point, *where)
        looked_up = {lookup_name(number) for number in range(len(access.lookups))}
        for part in conjuncts(access.check):
            if isinstance(part, Constraint) and part.names.isdisjoint(looked_up):
                yield _Check((access.array, part.op), (part.value,), *where, part)
            elif part.names.isdisjoint(looked_up):
                yield _Check((access.array, part), (), *where, part)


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
