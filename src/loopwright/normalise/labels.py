"""Each label costs a flag, so two that lead to the same place become one.

block:                          while:
    while:                ->        if a: exit while
        if a: exit while            if b: exit while
        if b: exit block
"""

from dataclasses import replace

from loopwright.ir.code import Block, Code, Exit, Item, While, exits_to, map_bodies


def with_fewer_labels(code: Code) -> Code:
    """Labels must differ from those round them."""
    return tuple(each for item in code for each in _merged(map_bodies(item, with_fewer_labels)))


def _merged(item: Item) -> Code:
    match item:
        case Block(outer, (*before, Block() | While() as last)) if not exits_to(
            tuple(before), outer
        ):
            return *before, _redirected(last, outer, last.label)
        case Block(outer, (*before, Block(inner) as last)):
            body = (_redirected(each, inner, outer) for each in last.body)
            return (replace(item, body=(*before, *body)),)
    return (item,)


def _redirected(item: Item, old: str, new: str) -> Item:
    if isinstance(item, Exit) and item.label == old:
        return replace(item, label=new)
    return map_bodies(item, lambda body: tuple(_redirected(each, old, new) for each in body))
