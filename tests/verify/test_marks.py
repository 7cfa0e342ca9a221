"""The checker takes no field of a loop on trust, whichever step set it."""

from dataclasses import replace

import pytest

import loopwright as lw
from loopwright.fuzz.specimen import Broken
from loopwright.ir.tree import Threads
from tests.schedule import kernels as k
from tests.schedule.harness import assert_marks_hold, refused, scheduled
from tests.verify.proposals import assert_refused, proposed


@pytest.mark.parametrize(
    "fields",
    [
        {"parts": -1},
        {"parts": 0},
        {"parts": 2.5},
        {"parts": 2**63},
        {"merged": True},
        {"unroll": 0},
        {"unroll": None},
        {"axis": "sideways"},
        {"threads": Threads("static) nowait")},
        {"threads": Threads(chunk=0)},
        {"threads": Threads(min_work=-1)},
    ],
    ids=str,
)
def test_a_loop_with_a_meaningless_field(fields):
    before = scheduled(k.scale, 'split("i", nparts=2)')._proven
    program = replace(before.program, body=(replace(before.program.body[0], **fields),))
    assert_refused(before, program, lw.NotApplicable, "cannot have")


def test_a_loop_with_nothing_in_it():
    before, good = proposed(k.scale, "", "vectorize", "i")
    program = replace(good, body=(*good.body, replace(good.body[0], body=())))
    assert_refused(before, program, lw.NotApplicable, "empty body")


def test_a_chunk_that_c_cannot_spell():
    refused(k.scale, f'parallelize("i", chunk={2**63})', lw.ScheduleError)


def test_the_harness_notices_a_mark_that_does_not_hold():
    source = scheduled(k.prefix)._program
    racing = replace(source, body=(replace(source.body[0], vector=True),))
    with pytest.raises(Broken, match="race"):
        assert_marks_hold(k.prefix, racing)
