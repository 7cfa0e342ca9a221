"""Exits that leave no loop become branches, which cost no flag of control."""

from collections.abc import Iterator

from loopwright.ir.code import Assign, Block, Code, Exit, If, Item, exits_to, map_bodies
from loopwright.ir.expr import Access, Const
from loopwright.ir.types import bool_


def without_exits(block: Block, new_flag: Iterator[Access]) -> Code:
    """Its body, with what follows an exit moved into the branches that do not take it.

    The block stays if one of its exits lies in a loop or in another block.
    """
    if not _only_in_branches(block.body, block.label):
        return (block,)
    return _branched(block.body, block.label, new_flag)


def always_exits(code: Code) -> bool:
    return any(
        isinstance(item, Exit)
        or (isinstance(item, If) and always_exits(item.then) and always_exits(item.otherwise))
        for item in code
    )


def _only_in_branches(code: Code, label: str) -> bool:
    return all(
        _only_in_branches(item.then + item.otherwise, label)
        if isinstance(item, If)
        else isinstance(item, Exit) or not exits_to((item,), label)
        for item in code
    )


def _branched(code: Code, label: str, new_flag: Iterator[Access]) -> Code:
    for number, item in enumerate(code):
        before, rest = code[:number], code[number + 1 :]
        if isinstance(item, Exit):
            return before if item.label == label else (*before, item)
        if not isinstance(item, If) or not exits_to((item,), label):
            continue
        then, otherwise = item.then, item.otherwise
        after: Code = ()
        if always_exits(then) or not rest:
            otherwise += rest
        elif always_exits(otherwise):
            then += rest
        else:
            flag = next(new_flag)
            before += (Assign(flag, Const(True, bool_), item.place, numbered=False),)
            then, otherwise = _clearing(then, label, flag), _clearing(otherwise, label, flag)
            after = (If(flag, _branched(rest, label, new_flag), (), item.place),)
        arms = _branched(then, label, new_flag), _branched(otherwise, label, new_flag)
        return (*before, If(item.test, *arms, item.place), *after)
    return code


def _clearing(code: Code, label: str, flag: Access) -> Code:
    result: list[Item] = []
    for item in code:
        if isinstance(item, Exit) and item.label == label:
            result.append(Assign(flag, Const(False, bool_), item.place, numbered=False))
        result.append(map_bodies(item, lambda body: _clearing(body, label, flag)))
    return tuple(result)
