"""Taking what a step proposes, and spoiling it as a faulty step would."""

from dataclasses import replace

import pytest

import loopwright as lw
from loopwright.ir.tree import map_leaves
from loopwright.schedule.log import make_call
from loopwright.schedule.state import checked, propose
from tests.schedule.harness import scheduled

REFUSED = lw.IllegalSchedule, lw.UnprovenSchedule


def proposed(kernel, script, step, *args, fp="strict"):
    """What a step would start from, and what it proposes, which the checker accepts as it is."""
    state, proposal = propose(scheduled(kernel, script, fp)._state, make_call(step, args, {}))
    checked(state.proven, proposal.program)
    return state.proven, proposal.program


def changed(program, name, **fields):
    statement = replace(program.statement[name], **fields)
    return replace(program, statements=tuple((program.statement | {name: statement}).values()))


def narrowed(program, name, condition):
    return changed(program, name, domain=program.statement[name].domain & condition)


def without(program, name):
    body = map_leaves(program.body, lambda leaf: None if leaf.statement == name else leaf)
    return replace(
        program, body=body, statements=tuple(s for s in program.statements if s.name != name)
    )


def rewritten(program, name, change):
    statement = program.statement[name].rewritten(change)
    return changed(program, name, target=statement.target, value=statement.value)


def assert_refused(before, program, errors=REFUSED, match=None):
    with pytest.raises(errors, match=match):
        checked(before, program)
