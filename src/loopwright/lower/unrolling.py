"""Short loops written out, so that their subscripts are constants."""

from dataclasses import replace

from loopwright.ir.affine import Substitution
from loopwright.ir.code import Code, For, If, Item, only_if, substituted
from loopwright.ir.expr import Holds
from loopwright.lower.job import Lowering


def unroll(code: Code, _job: Lowering) -> Code:
    return unrolled(code, {})


def unrolled(code: Code, values: Substitution, *, grouped: bool = False) -> Code:
    """`code` with `values` substituted, and each loop that is no longer than its mark unrolled."""
    result: list[Item] = []
    for item in code:
        match item:
            case If(Holds(condition), then, otherwise):
                arms = unrolled(then, values), unrolled(otherwise, values)
                result += only_if(condition.substitute(values), *arms)
            case For():
                result += _loop(item, values, grouped)
            case _:
                result += substituted((item,), values) if values else (item,)
    return tuple(result)


def _loop(item: For, values: Substitution, grouped: bool) -> Code:
    first, last, marks = item.start.substitute(values), item.last.substitute(values), item.marks
    span = last - first
    trips = max(span.constant // item.step + 1, 0)
    stays = grouped or marks.is_grouping or marks.concurrent or marks.unroll == 1
    if stays or not span.is_constant or trips > marks.unroll:
        body = unrolled(item.body, values, grouped=marks.parts is not None)
        return (replace(item.between(first, last), body=body),)
    copies = ({**values, item.iterator: first + trip * item.step} for trip in range(trips))
    return tuple(part for each in copies for part in unrolled(item.body, each))
