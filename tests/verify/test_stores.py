"""A cell of an argument is stored to only if the source stores to it."""

import copy
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import var
from loopwright.ir.expr import Const
from loopwright.ir.tree import Leaf
from loopwright.testing.interpreter import Machine, interpret
from loopwright.verify.correspondence import inherited
from loopwright.verify.masks import masked, unmasked
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, calls_of, loop_names, scheduled
from tests.schedule.kernels import Integers, Vector
from tests.verify.proposals import assert_refused, changed, narrowed, proposed, without


def clamp(a: Vector):
    for i in range(len(a)):
        if a[i] > 0.5:
            a[i] = 0.25


def capped(a: Vector):
    for i in range(len(a)):
        if a[i] > 0.5:
            a[i] = 0.5


def histogram(counts: Integers, idx: Integers):
    for i in range(len(idx)):
        counts[idx[i]] += 1


def scatter(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        b[idx[i]] = a[i]


def rare(total: Integers, a: Integers):
    for i in range(len(a)):
        if a[i] > 8:
            total[0] += a[i]
        a[i] += 1


def partly_sure(b: Vector, a: Vector):
    for i in range(len(a) // 2):
        b[2 * i] = a[i]
        if a[i] > 0:
            b[2 * i + 1] = a[i]
        if a[i] > 1:
            b[2 * i] += 1.0


class Recorder(Machine):
    def execute(self, statement, values):
        target, test = statement.target, statement.stores_when
        stores = test is None or self.evaluate(test, values)
        if stores and self.program.array[target.array].role == "argument":
            self.stored.add((target.array, self.cell(target, values)))
        super().execute(statement, values)


def stored_cells(program, call):
    machine = Recorder(program, copy.deepcopy(call))
    machine.stored = set()
    machine.run()
    return machine.stored


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (clamp, 'cache("i", "a"); vectorize("i"); vectorize("a_cache_out0")'),
        (clamp, 'split("i", 4); cache("i_inner", "a"); parallelize("i_outer")'),
        (clamp, 'cache("S0", "a"); cache("i", "a"); inline("a_cache")'),
        (clamp, 'cut("i", 2); cache("S0", "a")'),
        (clamp, 'split("i", 4); separate_tail(); cache("i_inner", "a")'),
        (clamp, 'cache("i", "a"); fuse("a_cache_in0", "i"); var_split("a_cache", 0, 2)'),
        (rare, 'cache("S0", "total"); cache("S0", "a"); fuse("total_cache_in0", "a_cache_in0")'),
        (capped, 'cache("S0", "a"); cache("i", "a"); inline("a_cache")'),
        (capped, 'cache("i", "a"); compute_at("a_cache", "a_cache_out0")'),
        (scatter, 'cache("i", "b")'),
        (histogram, 'cache("i", "counts"); parallelize("i")'),
        (histogram, 'split("i", 4); cache_reduction("i_inner", "counts"); parallelize("i_outer")'),
        (rare, 'cache_reduction("i", "total"); vectorize("i")'),
        (rare, 'cache("i", "total"); distribute("i", [["S0"], ["S1"]])'),
        (partly_sure, 'cache("i", "b"); swap("S1", "S0"); fission("i", "S0")'),
    ],
)
def test_a_copy_is_written_back_to_just_the_cells_that_the_source_stores_to(kernel, script):
    source, program = scheduled(kernel)._program, accepted(kernel, script)._program
    for call in calls_of(kernel)[1:]:
        assert stored_cells(program, call) == stored_cells(source, call)


def rowwise(b: Vector, a: k.Matrix):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] > b[i]:
                b[i] = a[i, j] + 1.0


def gathered(b: Vector, a: Vector, idx: Integers):
    for i in range(len(idx)):
        if b[i] > 0:
            b[i] = a[idx[i]]
    for j in range(len(idx)):
        a[j] += b[j]


# Each script was accepted when `cache` wrote every cell back, and takes no notice of the mask.
@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (clamp, 'cache("S0", "a"); compute_at("a_cache", "a_cache_out0"); contract("a_cache")'),
        (clamp, 'cache("i", "a"); compute_at("a_cache", "a_cache_out0"); cache("S0", "a_cache")'),
        (
            gathered,
            'cache("i", "b"); inline("b_cache"); reschedule("{ b_cache_out[c] -> [0, c]; '
            'S1[j] -> [1, j] }")',
        ),
        (
            rare,
            'cache("S0", "total"); cache("i", "total"); '
            'compute_at("total_cache", "total_cache_out0")',
        ),
        (clamp, 'cache("i", "a"); cache("a_cache_out0", "a"); fuse("i", "a_cache_out0")'),
        (clamp, 'cache("i", "a"); cache("a_cache_out0", "a"); pluto_fuse("i", "a_cache_out0")'),
        (
            clamp,
            'cache("i", "a"); cache("a_cache_out", "a"); '
            'distribute("a_cache_out0", [["a_cache_out"], ["a_cache_2_out"]])',
        ),
        (
            rowwise,
            'cache("i", "b"); cache("S0", "b_cache"); '
            'compute_at("b_cache_cache", "b_cache_cache_out0"); '
            'merge("j", "b_cache_cache_out0")',
        ),
    ],
)
def test_a_mask_is_in_no_later_step_s_way(kernel, script):
    source, program = scheduled(kernel)._program, accepted(kernel, script)._program
    for call in calls_of(kernel)[1:]:
        with suppress(IndexError):
            assert stored_cells(program, call) == stored_cells(source, call)


@pytest.mark.parametrize("kernel", [clamp, capped])
def test_a_mask_leaves_no_loop_that_takes_a_copy_s_number(kernel):
    script = 'cache("i", "a"); cache("a_cache_out0", "a_cache")'
    script += '; compute_at("a_cache", "a_cache_cache_in0")'
    accepted(kernel, script + '; reorder("a_cache_in0@0", "a_cache_cache_in0")')


def test_inlining_a_copy_leaves_neither_its_mask_nor_its_checks_behind():
    schedule = accepted(gathered, 'cache("i", "b"); inline("b_cache")')
    assert loop_names(schedule) == ["b_cache_out0", "j"]


def test_only_a_store_to_a_local_may_lose_its_mask():
    before = scheduled(clamp, 'cache("i", "a")')._proven
    bare = changed(before.program, "a_cache_out", guard=None, is_masked=False)
    assert_refused(before, bare)


def test_a_guard_of_the_source_cannot_pass_for_a_mask():
    before = scheduled(clamp, 'cache("i", "a")')._proven
    assert_refused(before, changed(before.program, "S0", is_masked=True))
    assert_refused(before, changed(before.program, "S0", guard=None))


def test_a_mask_takes_no_number_among_the_copies_of_a_statement():
    script = 'cut("i", 2); cache("i_rest", "a"); cache("i_below", "a")'
    script += '; specialize("S0@1", "i_rest < 4")'
    sizes = {loop.name: len(loop.body) for loop in accepted(clamp, script)._program.body}
    assert (sizes["i_below"], sizes["i_rest"]) == (2, 4)


def test_masks_compile():
    accepted(histogram, 'cache("i", "counts"); parallelize("i")', compiled=True)


def test_there_is_no_mask_where_every_cell_is_stored_to_anyway():
    def reset(b: Vector, a: Vector):
        for i in range(len(a)):
            b[i] = 0.0
        for j in range(len(a)):
            if a[j] > 0:
                b[j] = a[j]

    def private(b: Vector, a: Vector):
        t = np.zeros(len(a))
        for j in range(len(a)):
            if a[j] > 0:
                t[j] = a[j]
        b[:] = t

    assert "mask" not in str(accepted(reset, 'cache("j", "b")'))
    assert "mask" not in str(accepted(private, 'cache("j", "t")'))


def test_an_added_store_to_an_input():
    before = scheduled(k.scale)._proven
    source = before.program
    (loop,), cell = source.body, source.statement["S0"].references[0].access
    again = replace(source.statement["S0"], name="again", target=cell, value=cell)
    body = (replace(loop, body=(*loop.body, Leaf("again", (var("i"),)))),)
    program = replace(source, statements=(*source.statements, again), body=body)
    assert_refused(before, program, match=r"store to a\[i\], which the source may leave alone")


def test_a_write_back_of_cells_that_were_only_read():
    before, good = proposed(k.prefix, "", "cache", "i", "a")
    whole = good.statement["a_cache_in"].domain.substitute({"a_cache_in0": var("a_cache_out0")})
    assert_refused(before, changed(good, "a_cache_out", domain=whole), match="leave alone")


@pytest.mark.parametrize(
    ("kernel", "step", "array"), [(clamp, "cache", "a"), (histogram, "cache_reduction", "counts")]
)
def test_a_write_back_without_its_mask(kernel, step, array):
    before, good = proposed(kernel, "", step, "i", array)
    assert_refused(before, unmasked(inherited(before.program, good))[0].new, match="leave alone")


def test_a_broken_mask():
    before, good = proposed(clamp, "", "cache", "i", "a")
    fill, loop, flush = good.body
    for program in (
        without(good, "S0.mask"),
        without(good, "a_cache_in.mask"),
        changed(good, "S0.mask", guard=None),
        changed(good, "a_cache_in.mask", value=Const(True, lw.bool_)),
        changed(good, "a_cache_out", guard=Const(True, lw.bool_)),
        narrowed(good, "S0.mask", var("i") > 0),
        replace(good, body=(fill, replace(loop, body=loop.body[::-1]), flush)),
    ):
        assert_refused(before, program)


def test_a_mask_may_not_hide_a_store_that_restores_the_cell():
    def spoils(a: Vector):
        for i in range(len(a)):
            if a[i] > 0.5:
                a[i] = 0.5
        for j in range(len(a)):
            a[j] *= 1.0

    # With the fill's cells spoilt meanwhile, the values are right only if all are written back.
    before, plain = proposed(spoils, "", "cache", "i", "a")
    fill, loop, flush, rest = plain.body
    cell = plain.statement["S0"].target
    spoil = replace(plain.statement["S1"], name="spoil", value=Const(0, cell.dtype))
    nest = replace(rest, name="k", body=(Leaf("spoil", (var("j"),)),))
    plain = replace(
        plain, statements=(*plain.statements, spoil), body=(fill, nest, loop, flush, rest)
    )
    program = masked(inherited(before.program, plain), "a_cache", "mask")
    assert_refused(before, program, match="would miss a value")


EXTREMA = """
void most(int n, int best[1], int a[n]) {
  for (int i = 0; i < n; i++) if (a[i] > best[0]) best[0] = a[i];
}
void both(int n, int best[1], int a[n]) {
  for (int i = 0; i < n; i++) {
    if (a[i] > best[0]) best[0] = a[i];
    if (a[i] == 7) best[0] = 0;
  }
}
"""


@pytest.fixture
def extrema(tmp_path):
    (path := tmp_path / "extrema.c").write_text(EXTREMA)
    return lambda name: lw.Schedule(lw.from_c(path, function=name))


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("most", 'cache("i", "best"); parallelize("i")'),
        ("most", 'split("i", 2); cache_reduction("i_inner", "best"); parallelize("i_outer")'),
        ("most", 'cache_reduction("i", "best"); cache("best_part_out0", "best")'),
        ("most", 'cache("S0", "best"); cache("i", "best"); inline("best_cache_2")'),
        ("most", 'cache("S0", "best"); cache("i", "best")'),
        ("both", 'cache("S0", "best"); cache("i", "best")'),
        ("both", 'cache("i", "best")'),
    ],
)
def test_a_maximum_is_written_back_only_if_it_has_grown(extrema, name, script):
    schedule = extrema(name)
    source = schedule._program
    schedule.apply(script)
    compiled = schedule.compile()
    for values in ([1, 2, 5], [1, 9, 2], [3, 7, 4]):
        call = [3, np.array([5], np.int32), np.array(values, np.int32)]
        assert stored_cells(schedule._program, call) == stored_cells(source, call)
        expected = copy.deepcopy(call)
        interpret(source, *expected)
        compiled(*call)
        assert call[1] == expected[1]


def test_a_maximum_that_is_always_stored(extrema):
    before = extrema("most")._proven
    assert_refused(before, changed(before.program, "S0", if_changed=False), match="leave alone")
    other = before.program.statement["S0"].value.args[1]
    assert_refused(before, changed(before.program, "S0", value=other), lw.NotApplicable)
