"""An innermost loop gets a version without checks, for the runs in which none of them can fail.

    for p in range(lo, hi):           if 0 <= lo and hi <= len(a):
        s += a[p]             ->          for p in range(lo, hi): s += a[p]    # no check
                                      else: the loop as it was

That version need not count a negative subscript from the end either.
"""

from dataclasses import replace

from loopwright.ir.affine import (
    Affine,
    Choice,
    Condition,
    Constraint,
    Junction,
    affine,
    all_of,
    conjuncts,
)
from loopwright.ir.code import Code, For, map_expressions, only_if
from loopwright.ir.expr import Access, Expr
from loopwright.lower.bands import has_loops, integers_defined, map_all_bands, map_items
from loopwright.lower.job import Lowering


def unswitch_checks(code: Code, _job: Lowering) -> Code:
    return map_all_bands(code, lambda loop: (loop,) if has_loops(loop.body) else _versioned(loop))


def _versioned(loop: For) -> Code:
    inner = integers_defined(loop.body)
    needed: dict[Condition, None] = {}

    def is_hoisted(claim: Condition) -> bool:
        """A linear claim holds throughout if it does at both ends."""
        if isinstance(claim, Junction) and claim.op == "or":
            return any(map(is_hoisted, claim.parts))
        if not (isinstance(claim, Constraint) and claim.op == ">=" and claim.value.is_linear):
            return False
        if any(name in inner or name[0] == "?" for name in claim.names):
            return False
        rises = claim.value.coefficient(loop.iterator) * loop.step > 0
        needed[claim.substitute({loop.iterator: loop.start if rises else loop.last})] = None
        return True

    def forwards(index: Affine) -> Affine:
        total = affine(index.constant)
        for atom, weight in index.terms:
            own = _if_not_negative(atom) if isinstance(atom, Choice) else None
            is_plain = own is not None and is_hoisted(own >= 0)
            total += (own if own is not None and is_plain else Affine(((atom, 1),))) * weight
        return total

    def unchecked(part: Expr) -> Expr:
        if not isinstance(part, Access):
            return part
        claims = (
            replace(each, value=forwards(each.value)) if isinstance(each, Constraint) else each
            for each in conjuncts(part.check)
        )
        check = all_of(claim for claim in claims if not is_hoisted(claim))
        return replace(part, indices=tuple(map(forwards, part.indices)), check=check)

    body = map_items(loop.body, lambda item: (map_expressions(item, unchecked),))
    if body == loop.body:
        return (loop,)
    return only_if(all_of(needed), (replace(loop, body=body),), (loop,))


def _if_not_negative(choice: Choice) -> Affine | None:
    """The arm that is picked just where it is not negative."""
    arms = (choice.condition, choice.then), (~choice.condition, choice.otherwise)
    return next((value for where, value in arms if where == (value >= 0)), None)
