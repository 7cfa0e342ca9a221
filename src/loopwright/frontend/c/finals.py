"""The last values of variables that the program does without, such as iterators."""

from collections.abc import Collection
from dataclasses import replace

from loopwright.ir.affine import TRUE, any_of, var
from loopwright.ir.code import Assign, Block, Code, For, If, Item
from loopwright.ir.expr import Holds, Index
from loopwright.ir.region import FinalValue
from loopwright.normalise.assumptions import Instances
from loopwright.poly.arithmetic import greatest, least, satisfiable, simplify, simplify_function


def split_finals(code: Code, virtual: Collection[str]) -> tuple[Code, list[FinalValue]]:
    """The code without its assignments to `virtual`, and loop-free ones with the same outcome."""
    kept: list[Item] = []
    finals: list[FinalValue] = []
    for item in code:
        new: list[FinalValue] = []
        match item:
            case Assign(target, Index(value)) if target.array in virtual:
                new = [FinalValue(target.array, TRUE, value)]
            case Block(_, body):
                body, new = split_finals(body, virtual)
                kept.append(replace(item, body=body))
            case If(test, then, otherwise):
                then, first = split_finals(then, virtual)
                otherwise, second = split_finals(otherwise, virtual)
                kept += [If(test, then, otherwise, item.place)] if then or otherwise else []
                if first or second:
                    assert isinstance(test, Holds)
                    new = [replace(each, when=each.when & test.condition) for each in first]
                    new += [replace(each, when=each.when & ~test.condition) for each in second]
            case For():
                body, inner = split_finals(item.body, virtual)
                kept.append(replace(item, body=body))
                for name in dict.fromkeys(each.variable for each in inner):
                    new += _of_last_iteration(item, [e for e in inner if e.variable == name])
            case _:
                kept.append(item)
        for each in new:
            finals = [f for f in finals if (f.variable, TRUE) != (each.variable, each.when)]
            finals.append(each)
    return tuple(kept), finals


def _of_last_iteration(loop: For, finals: list[FinalValue]) -> list[FinalValue]:
    """Those of one variable, in the last iteration that assigns it."""
    travelled = (var(loop.iterator) - loop.start) * (1 if loop.step > 0 else -1)
    runs = (travelled >= 0) & (travelled % abs(loop.step)).equals(0) & loop.running
    assigning = Instances((loop.iterator,), runs & any_of(each.when for each in finals))
    extreme = greatest if loop.step > 0 else least
    last = extreme(var(loop.iterator), assigning.iterators, assigning.where)
    assert last is not None
    result = []
    for each in finals:
        when = simplify(assigning.reached & each.when.substitute({loop.iterator: last}))
        if satisfiable(when):
            value = simplify_function(each.value.substitute({loop.iterator: last}), when)
            result.append(FinalValue(each.variable, when, value))
    return result
