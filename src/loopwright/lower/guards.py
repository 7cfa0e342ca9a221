"""Each statement has had its own guard. Those that test the same data share one `if` again."""

from dataclasses import replace

from loopwright.ir.code import (
    Assign,
    Code,
    Exit,
    If,
    Item,
    Let,
    arrays_written,
    items,
    map_bodies,
)
from loopwright.ir.expr import (
    Const,
    Expr,
    Select,
    arrays_read,
    logical_not,
)
from loopwright.lower.job import Lowering


def join_guards(code: Code, job: Lowering) -> Code:
    # Among a branch's other statements, a check makes a proof far dearer.
    kinds = (Assign, If) if job.destination.stays_provable else (Assign, If, Let, Exit)
    made: list[Item] = []
    for item in code:
        if made and (both := _joined(made[-1], item, kinds)):
            made[-1] = both
        else:
            made.append(item)
    return tuple(map_bodies(item, lambda body: join_guards(body, job)) for item in made)


def _joined(first: Item, second: Item, kinds: tuple[type, ...]) -> If | None:
    if not (isinstance(first, If) and isinstance(second, If)) or second.otherwise:
        return None
    arms = first.then + first.otherwise
    if not all(isinstance(each, kinds) for each in items(arms + second.then)):
        return None
    if not (read := arrays_read(first.test)) or read & arrays_written(arms):
        return None
    if (rest := _within(first.test, second)) is not None:
        return replace(first, then=first.then + rest)
    if (rest := _within(logical_not(first.test), second)) is not None:
        return replace(first, otherwise=first.otherwise + rest)
    return None


def _within(test: Expr, branch: If) -> Code | None:
    """What is left of a branch whose own test begins with `test`."""
    match branch.test:
        case own if own == test:
            return branch.then
        case Select(left, right, Const(False)):
            return _within(test, If(left, (replace(branch, test=right),)))
    return None
