"""Which storage may be read before it is written again. Only a scalar is ever overwritten whole."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TypeAlias

from loopwright.ir.code import Assign, Block, Code, Exit, For, If, Let, While
from loopwright.ir.expr import Const, arrays_read
from loopwright.ir.types import bool_

Live: TypeAlias = frozenset[str]


def live_before(code: Code, live: Live, exits: Mapping[str, Live] = MappingProxyType({})) -> Live:
    """What is live before `code`, given what is after it, and after each label round it."""
    for item in reversed(code):
        match item:
            case Assign(target, value):
                killed = () if target.indices or target.lookups else (target.array,)
                live = live.difference(killed) | arrays_read(value, *target.lookups)
            case Let(_, value):
                live |= arrays_read(value)
            case If(test, then, otherwise):
                arms = live_before(then, live, exits) | live_before(otherwise, live, exits)
                live = arrays_read(test) | arms
            case For():
                live |= live_before(item.body, frozenset(), exits)
            case While():
                inside = live_before(item.body, frozenset(), {**exits, item.label: live})
                ended = frozenset() if item.test == Const(True, bool_) else live
                live = arrays_read(item.test) | inside | ended
            case Block(label, body):
                live = live_before(body, live, {**exits, label: live})
            case Exit(label):
                # Code that is looked at alone may have exits to labels outside it.
                live = exits.get(label, frozenset())
    return live
