"""Liveness among many siblings, in a time that does not grow with the square of their number."""

from bisect import bisect_left
from dataclasses import replace

from loopwright.ir.program import Program
from loopwright.ir.tree import Address, Body, Loop, body_at, holding, leaves_of
from loopwright.poly.budget import query
from loopwright.poly.flow import is_live_in

# So many users of an array are looked at together.
_FEW = 6


def is_read_from(program: Program, above: Address, part: slice, array: str) -> bool:
    """As `is_live_in`, for some children of the loop at `above`."""
    body, depth = body_at(program.body, above), len(above)
    if len(program.users[array]) <= _FEW:
        return is_live_in(program, body[part], depth, array)
    start, stop, _ = part.indices(len(body))
    users, dead = _dead_points(program, above, array)
    # From a dead point on, every read is fed by a write from there on.
    stop = min(stop, dead[bisect_left(dead, start)])
    nodes = tuple(body[n] for n in users[bisect_left(users, start) : bisect_left(users, stop)])
    return any(_is_live_in(program, each, depth, array) for each in (nodes[:1], nodes) if each)


@query
def _dead_points(program: Program, above: Address, array: str) -> tuple[list[int], list[int]]:
    """The children that use the array, and some from which on it is not live, the end included."""
    body = body_at(program.body, above)
    users, dead = list(holding(body, program.users[array])), [len(body)]
    run: Body = ()
    # It is for loops that the question is asked again and again.
    is_worthwhile = sum(isinstance(body[number], Loop) for number in users) > _FEW
    for number in reversed(users) if is_worthwhile else ():
        if len(run := (body[number], *run)) > _FEW:
            break
        if not _is_live_in(program, run, len(above), array):
            dead.append(number)
            run = ()
    return users, dead[::-1]


def _is_live_in(program: Program, nodes: Body, depth: int, array: str) -> bool:
    """Asked of the nodes alone, so that the answer outlives steps elsewhere."""
    statements = tuple({program.statement[leaf.statement]: None for leaf in leaves_of(nodes)})
    alone = replace(
        program.frame, arrays=(program.array[array],), statements=statements, body=nodes
    )
    return _ask_if_live_in(alone, depth, array)


def _is_live_in_all(program: Program, depth: int, array: str) -> bool:
    return is_live_in(program, program.body, depth, array)


# Each step asks about every user in turn, so a memo too small for them all would keep none.
_ask_if_live_in = query(_is_live_in_all, remembered=2**15)
