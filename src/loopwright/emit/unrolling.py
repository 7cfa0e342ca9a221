"""Short loops written out, so that their subscripts are constants."""

from dataclasses import replace

from loopwright.ir.affine import FALSE, TRUE, Substitution
from loopwright.ir.nest import Block, For, Gemm, If, Item
from loopwright.ir.statement import Statement


def unrolled(block: Block, values: Substitution | None = None, *, grouped: bool = False) -> Block:
    """`block` with `values` substituted, and each loop that is no longer than its mark unrolled."""
    values = values or {}
    result: list[Item] = []
    for item in block:
        match item:
            case Statement():
                result.append(item.substituted(values) if values else item)
            case If(condition, then, otherwise):
                test = condition.substitute(values)
                if test in (TRUE, FALSE):
                    result += unrolled(then if test == TRUE else otherwise, values)
                else:
                    result.append(If(test, unrolled(then, values), unrolled(otherwise, values)))
            case For():
                result += _loop(item, values, grouped)
            case Gemm(loops):
                (changed,) = unrolled((loops,), values)
                assert isinstance(changed, For)
                result.append(replace(item, loops=changed))
    return tuple(result)


def _loop(item: For, values: Substitution, grouped: bool) -> Block:
    first, last, marks = item.first.substitute(values), item.last.substitute(values), item.loop
    span = last - first
    trips = max(span.constant // item.step + 1, 0)
    stays = grouped or marks.is_grouping or marks.concurrent or marks.unroll == 1
    if stays or not span.is_constant or trips > marks.unroll:
        body = unrolled(item.body, values, grouped=marks.parts is not None)
        return (replace(item, first=first, last=last, body=body),)
    copies = ({**values, item.variable: first + trip * item.step} for trip in range(trips))
    return tuple(part for each in copies for part in unrolled(item.body, each))
