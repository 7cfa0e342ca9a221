"""An innermost loop gets a version without checks, for the runs in which none of them can fail.

    for j in range(lo, hi):           d = shift[i]
        s += a[j + shift[i]]    ->    if 0 <= lo + d and hi + d <= len(a):
                                          for j in range(lo, hi): s += a[j + d]    # no check
                                      else: the loop as it was

That version need not count a negative subscript from the end either. A subscript may also be kept
in range by a test that guards it, by its type, or by a mask, a remainder or a clamp.
"""

from dataclasses import replace

from loopwright.ir.affine import (
    FALSE,
    TRUE,
    Affine,
    Choice,
    Condition,
    Constraint,
    affine,
    all_of,
    conjuncts,
)
from loopwright.ir.code import Code, For, If, Item, Let, map_bodies, only_if
from loopwright.ir.expr import (
    Access,
    Call,
    Expr,
    Index,
    Select,
    lookup_name,
    operands,
    with_operands,
)
from loopwright.ir.statement import Statement
from loopwright.lower.bands import has_loops, map_all_bands
from loopwright.lower.job import Lowering
from loopwright.lower.ranges import Exact, Facts, LoopRanges


def unswitch_checks(code: Code, job: Lowering) -> Code:
    def versioned(loop: For) -> Code:
        if has_loops(loop.body):
            return (loop,)
        hoister = _Hoister(ranges := LoopRanges(loop, job))
        if (body := hoister.code(loop.body, ())) == loop.body:
            return (loop,)
        test, plain = all_of(hoister.needed), (replace(loop, body=body),)
        return *ranges.definitions(test, body), *only_if(test, plain, (loop,))

    return map_all_bands(code, versioned)


class _Hoister:
    """Gives code with fewer checks, which is right if all that is `needed` holds before it."""

    def __init__(self, ranges: LoopRanges) -> None:
        self._ranges = ranges
        self.needed: list[Condition] = []

    def code(self, code: Code, facts: Facts) -> Code:
        return tuple(self._item(item, facts) for item in code)

    def _item(self, item: Item, facts: Facts) -> Item:
        match item:
            case Statement(guard=guard):
                inside = facts if guard is None else self._given(guard, True, facts)
                target, value = self._cell(item.target, inside), self._value(item.value, inside)
                guard = None if guard is None else self._value(guard, facts)
                return replace(item, target=target, value=value, guard=guard)
            case If(test, then, otherwise):
                # An arm may change the data that the test has bounded.
                yes, no = (
                    [each for each in self._given(test, outcome, facts) if isinstance(each, Exact)]
                    for outcome in (True, False)
                )
                then, otherwise = self.code(then, yes), self.code(otherwise, no)
                return replace(item, test=self._value(test, facts), then=then, otherwise=otherwise)
            case Let(_, value):
                return replace(item, value=self._value(value, facts))
        return map_bodies(item, lambda body: self.code(body, facts))

    def _given(self, test: Expr, outcome: bool, facts: Facts) -> Facts:
        return (*facts, *self._ranges.facts(test, outcome))

    def _value(self, expr: Expr, facts: Facts) -> Expr:
        match expr:
            case Access():
                return self._cell(expr, facts)
            case Select(test, then, otherwise):
                then = self._value(then, self._given(test, True, facts))
                otherwise = self._value(otherwise, self._given(test, False, facts))
                return Select(self._value(test, facts), then, otherwise)
        return with_operands(expr, tuple(self._value(each, facts) for each in operands(expr)))

    def _cell(self, cell: Access, facts: Facts) -> Access:
        claims = [
            replace(each, value=self._forwards(each.value, facts))
            if isinstance(each, Constraint)
            else each
            for each in conjuncts(cell.check)
        ]
        lookups = list[Expr]()
        for number, lookup in enumerate(cell.lookups):
            name = lookup_name(number)
            own = [each for each in claims if name in each.names]
            if own and (plain := self._lookup(lookup, name, own, facts)):
                claims, lookup = [each for each in claims if each not in own], plain
            lookups.append(self._value(lookup, facts))
        check = all_of(each for each in claims if not self._hoists(each, facts))
        indices = tuple(self._forwards(index, facts) for index in cell.indices)
        return replace(cell, indices=indices, lookups=tuple(lookups), check=check)

    def _lookup(self, expr: Expr, name: str, claims: list[Condition], facts: Facts) -> Expr | None:
        """What is left of it, if all the claims about it can be hoisted."""
        if exact := self._ranges.exact(expr, facts):
            claim = all_of(claims).substitute({name: exact.value})
            return Index(exact.value) if self._hoists(claim, facts, exact.provided) else None
        worst, provided = TRUE, TRUE
        for claim in claims:
            if not (isinstance(claim, Constraint) and claim.op == ">=" and claim.value.is_linear):
                return None
            end = self._ranges.limit(expr, -1 if claim.value.coefficient(name) > 0 else 1, facts)
            if end is None:
                return None
            worst, provided = worst & claim.substitute({name: end.value}), provided & end.provided
        if not self._hoists(worst, facts, provided):
            return None
        return expr.args[0] if isinstance(expr, Call) and expr.op == "lw.from_end" else expr

    def _hoists(self, claim: Condition, facts: Facts, provided: Condition = TRUE) -> bool:
        if (enough := provided & self._ranges.throughout(claim, facts)) == FALSE:
            return False
        self.needed.append(enough)
        return True

    def _forwards(self, index: Affine, facts: Facts) -> Affine:
        total = affine(index.constant)
        for atom, weight in index.terms:
            own = _if_not_negative(atom) if isinstance(atom, Choice) else None
            is_plain = own is not None and self._hoists(own >= 0, facts)
            total += (own if own is not None and is_plain else Affine(((atom, 1),))) * weight
        return total


def _if_not_negative(choice: Choice) -> Affine | None:
    """The arm that is picked just where it is not negative."""
    arms = (choice.condition, choice.then), (~choice.condition, choice.otherwise)
    return next((value for where, value in arms if where == (value >= 0)), None)
