from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.affine import affine, var
from loopwright.ir.expr import Access, Call, Const
from loopwright.ir.tree import Leaf, Loop
from loopwright.schedule.storage import declared, relaid
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, refused, scheduled
from tests.schedule.kernels import Integers, Matrix, Vector
from tests.verify.proposals import assert_refused, changed, narrowed, proposed, rewritten, without


def test_a_broken_cache():
    before, good = proposed(k.prefix, 'split("i", 4)', "cache", "i_inner", "a")
    fill, flush = good.statement["a_cache_in"], good.statement["a_cache_out"]
    assert_refused(before, narrowed(good, fill.name, var("a_cache_in0") < 4))
    assert_refused(before, narrowed(good, flush.name, var("a_cache_out0") > 1))
    assert_refused(before, without(good, flush.name))
    assert_refused(before, without(good, fill.name))
    askew = replace(flush.value, indices=(flush.value.indices[0] - 1,))
    assert_refused(before, changed(good, flush.name, value=askew))
    too_small = replace(good.array["a_cache"], shape=(affine(4),))
    assert_refused(before, declared(good, too_small), match="out of bounds")


def test_a_fill_past_the_end_of_the_array():
    before, good = proposed(k.scale, 'split("i", 4)', "cache", "i_inner", "a")
    tile, cell = map(var, good.statement["a_cache_in"].iterators)
    whole = (tile >= 0) & (4 * tile < good.array["a"].extents[0]) & (cell >= 0) & (cell < 4)
    assert_refused(before, changed(good, "a_cache_in", domain=whole), match="out of bounds")


def test_a_write_back_of_cells_that_were_never_filled():
    def evens(a: Vector):
        for i in range(0, 6, 2):
            a[i] = 1.0

    before, good = proposed(evens, "", "cache", "i", "a")
    cell = var("a_cache_out0")
    assert_refused(before, changed(good, "a_cache_out", domain=(cell >= 0) & (cell < 5)))


def test_a_cache_that_narrows_the_type():
    before, good = proposed(k.scale, "", "cache", "i", "a")
    assert_refused(before, declared(good, replace(good.array["a_cache"], dtype=lw.f32)))


def test_a_broken_cache_reduction():
    before, good = proposed(k.integer_sum, "", "cache_reduction", "j", "total")
    start, combine = good.statement["total_part_in"], good.statement["total_part_out"]
    total, part = combine.value.args
    assert_refused(before, changed(good, start.name, value=Const(1, lw.i64)))
    assert_refused(before, changed(good, start.name, value=total))
    assert_refused(before, narrowed(good, start.name, var("at_i").equals(0)))
    assert_refused(before, changed(good, combine.name, value=part))
    assert_refused(before, changed(good, combine.name, value=Call("sub", (total, part), lw.i64)))
    assert_refused(before, changed(good, combine.name, value=Call("max", (total, part), lw.i64)))
    assert_refused(before, without(good, combine.name))


def test_a_partial_sum_that_is_added_twice():
    before, good = proposed(k.integer_sum, "", "cache_reduction", "j", "total")
    again = replace(good.statement["total_part_out"], name="again")
    start, loop, *rest = good.body
    loop = replace(loop, body=(*loop.body, Leaf("again", (var("at_i"),))))
    assert_refused(
        before, replace(good, statements=(*good.statements, again), body=(start, loop, *rest))
    )


@pytest.mark.parametrize(
    ("step", "args", "layout"),
    [
        ("var_split", (0, 4), lambda at: (at[0], at[1] % 2, at[2])),
        ("var_split", (0, 4), lambda at: (at[0] + 1, *at[1:])),
        ("var_reorder", ([1, 0],), lambda at: at[::-1]),
        ("var_unsqueeze", (0,), lambda at: (at[0] + 1, *at[1:])),
        ("var_merge", (0,), lambda at: (at[0], at[1] // 2)),
        ("contract", (), lambda at: (at[0] % 2, at[1])),
    ],
)
def test_a_layout_that_maps_two_live_cells_to_one_or_leaves_the_array(step, args, layout):
    before, good = proposed(k.blur, "", step, "t", *args)
    assert_refused(before, relaid(good, good.array["t"], layout))


def test_a_squeeze_of_a_dimension_in_use():
    before, good = proposed(k.blur, 'var_unsqueeze("t", 0)', "var_squeeze", "t", 0)
    flat = replace(good.array["t"], shape=good.array["t"].shape[1:])
    assert_refused(before, relaid(good, flat, lambda at: at[1:]), lw.IllegalSchedule)


def test_a_contraction_one_cell_too_far():
    before, good = proposed(k.pipeline, 'shift("j", 1); fuse("i", "j")', "contract", "t")
    short = replace(good.array["t"], shape=(affine(2),))
    assert_refused(
        before, relaid(before.program, short, lambda at: (at[0] % 2,)), lw.IllegalSchedule
    )


def test_a_layout_for_an_argument():
    before, good = proposed(k.blur, "", "set_mem_type", "t", "heap")
    turned = replace(good.array["a"], shape=good.array["a"].shape[::-1])
    assert_refused(before, relaid(good, turned, lambda at: at[::-1]), match="arguments")


def test_a_broken_inline():
    before, good = proposed(k.pipeline, "", "inline", "t")

    def other_cell(part):
        return replace(part, indices=(var("j"),)) if isinstance(part, Access) else part

    def other_constant(part):
        return Const(0.25, part.dtype) if isinstance(part, Const) else part

    assert_refused(before, rewritten(good, "S1", other_cell))
    assert_refused(before, rewritten(good, "S1", other_constant))


def test_a_stale_inlined_value():
    def overwrites(a: Vector, b: Vector):
        for i in range(len(a)):
            t = a[i] + 1.0
            b[i] = t
            a[i] = 0.0

    before, good = proposed(overwrites, "", "inline", "t")
    (loop,) = good.body
    stale = replace(good, body=(replace(loop, body=loop.body[::-1]),))
    assert_refused(before, stale, lw.IllegalSchedule)


def test_an_inlined_value_without_its_rounding():
    def rounds(b: Vector, a: Vector):
        for i in range(len(a)):
            t = lw.f32(a[i])
            b[i] = t

    before, good = proposed(rounds, "", "inline", "t")
    assert_refused(before, changed(good, "S1", value=Access("a", lw.f64, (var("i"),))))


def test_a_producer_without_its_halo():
    before, good = proposed(k.pipeline, "", "compute_at", "t", "j")
    assert_refused(before, narrowed(good, "S0.1", var("i") <= var("at_j")), lw.IllegalSchedule)


def test_a_broken_expansion():
    before, good = proposed(k.last_value, "", "expand", "t", "j")
    assert_refused(before, without(good, "t_last"))
    first = replace(good.statement["t_last"].value, indices=(affine(0),))
    assert_refused(before, changed(good, "t_last", value=first))


def test_a_fission_that_does_not_expand():
    before, good = proposed(k.temporary, "", "fission", "j", "S0")
    assert_refused(before, replace(before.program, body=good.body), lw.IllegalSchedule)


def test_a_packed_operand_that_is_not_the_one_it_replaces():
    before, good = proposed(k.scale, "", "pack", "i", "2.0 * a[i]", ["i"])
    two, cell = good.statement["a_pack_in"].value.args
    assert_refused(before, changed(good, "a_pack_in", value=Call("add", (two, cell), lw.f64)))


def test_a_prefix_of_a_sum_is_not_the_whole_sum():
    def doubled(y: Integers, b: Integers):
        for i in range(len(b)):
            y[0] += 1
            b[i] = 2 * y[0]

    before = scheduled(doubled)._proven
    source = before.program
    (loop,), reader = source.body, source.statement["S1"]
    saved = Access("saved", lw.i64)
    program = declared(source, replace(source.array["y"], name="saved", shape=(), role="local"))
    once = replace(reader, name="once", iterators=(), target=saved)
    once = replace(once, domain=source.array["b"].extents[0] > 0)
    program = changed(replace(program, statements=(*program.statements, once)), "S1", value=saved)
    first, second = (replace(loop, body=(leaf,)) for leaf in loop.body)
    assert_refused(before, replace(program, body=(first, Leaf("once", ()), second)))


def test_marks_are_checked_whoever_sets_them():
    before, good = proposed(k.matmul, "", "as_matmul", "i", fp="fast")
    assert_refused(replace(before, fp="strict"), good, lw.NotApplicable, "fast")
    before = scheduled(k.solve, fp="fast")._proven
    marked = replace(before.program.body[0], blas=True)
    assert_refused(before, replace(before.program, body=(marked,)), lw.NotApplicable, "BLAS")


@pytest.mark.parametrize(
    ("leaves", "reason"),
    [
        ([Leaf("S0", (var("i"),), var("i") > 0)], "never run"),
        ([Leaf("S0", (var("i"),)), Leaf("S0", (var("i"),), var("i") > 7)], "twice"),
        ([Leaf("S0", (var("i") // 2,))], "not one-to-one"),
        ([Leaf("S0", (var("i") + var("q"),))], "no iterator or size named q"),
        ([Leaf("S0", ())], "no place"),
    ],
)
def test_a_tree_must_run_each_instance_once(leaves, reason):
    before = scheduled(k.scale)._proven
    program = replace(before.program, body=(Loop("i", tuple(leaves)),))
    assert_refused(before, program, lw.NotApplicable, reason)


def test_a_new_statement_must_be_well_formed():
    before, good = proposed(k.scale, "", "cache", "i", "a")
    endless = changed(good, "a_cache_in", domain=var("a_cache_in0") >= 0)
    assert_refused(before, endless, lw.NotApplicable, "for ever")
    assert_refused(before, narrowed(good, "a_cache_in", var("@0") > 0), lw.NotApplicable, "@0")


def test_a_mark_elsewhere_is_checked_again_when_its_private_value_gains_a_reader():
    def stages(b: Vector, a: Vector):
        t = np.zeros(len(a) + 1)
        for i in range(len(a)):
            t[i] = a[i]
            t[i + 1] = t[i] * 2.0
            b[i] = t[i + 1]
        for j in range(len(a)):
            b[j] += 1.0

    before = scheduled(stages, 'parallelize("i")')._proven
    assert before.private == {"t"}
    # A copy that nothing reads changes no value, but the threads would have to leave `t` whole.
    source, cell = before.program, Access("t", lw.f64, (var("j"),))
    dead = replace(source.statement["S4"], name="dead", target=cell, value=cell)
    *earlier, last = source.body
    last = replace(last, body=(*last.body, Leaf("dead", (var("j"),))))
    program = replace(source, statements=(*source.statements, dead), body=(*earlier, last))
    assert_refused(before, program, lw.IllegalSchedule, "threads keep no order")


def test_one_bad_pair_in_a_crowd_of_statements_is_found():
    def crowd(a: Matrix):
        for i in range(1, len(a)):
            a[i, 0] += 1.0
            a[i, 1] += a[i, 0]
            a[i, 2] += a[i - 1, 3]
            a[i, 3] += 1.0

    for step in ('parallelize("i")', 'reverse("i")', 'fission("i", "S2")'):
        witness = refused(crowd, step).witness
        assert (witness.source.statement, witness.sink.statement) == ("S3", "S2")
    accepted(crowd, 'shift("i", 1); swap("S3", "S2"); fission("i", "S1")')
    refused(crowd, 'swap("S1", "S0")')


def protected(b: Vector, a: Vector, idx: Integers):
    for i in range(len(b)):
        if idx[i] < len(a):
            t = a[idx[i]]
            b[i] = t * 2.0


@pytest.mark.parametrize("hoist", ['cache("S1", "t")', 'pack("S1", "t * 2.0", [])'])
def test_inlining_never_takes_a_lookup_out_of_its_guard(hoist):
    calls = [[np.zeros(2), np.ones(2), np.array([0, 7])]]
    accepted(protected, hoist, calls=calls)
    accepted(protected, 'inline("t")', calls=calls)
    refused(protected, f'{hoist}; inline("t")', lw.UnprovenSchedule, "where its guard fails")


@pytest.mark.parametrize("step", ['fission("j", "S0")', 'expand("t", "j")'])
def test_one_step_may_divide_a_statement_twice(step):
    def squares(b: Matrix, a: Matrix):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                t = a[i, j] + 1.0
                b[i, j] = t * t

    accepted(squares, f'specialize("j", "i == 0"); specialize("j@1", "i == 1"); {step}')


def test_inlining_looks_nothing_up_for_a_cell_that_was_never_written():
    def gather(b: Vector, a: Vector, idx: Integers):
        n = len(idx)
        t, u = np.empty(n), np.empty(n)
        for i in range(n - 1):
            t[i] = a[idx[i]]
        for j in range(n):
            u[j] = t[j]
        for p in range(n - 1):
            b[p] = u[p]

    calls = [[np.zeros(2), np.ones(2), np.array([1, 0, 7])]]
    accepted(gather, 'inline("t")', calls=calls)
    accepted(gather, 'inline("t"); inline("u")', calls=calls)
    before, good = proposed(gather, "", "inline", "t")
    untested = changed(good, "S1", value=good.statement["S1"].value.then)
    assert_refused(before, untested, match="might trap")


def test_updates_may_not_cross_a_store_that_ends_them():
    def restarts(total: Integers, a: Integers):
        for i in range(len(a)):
            total[0] += a[i]
        total[0] = 1
        for j in range(len(a)):
            total[0] += a[j]

    refused(restarts, 'swap("S1", "i")')


def test_a_statement_that_is_just_gone():
    before = scheduled(k.scale)._proven
    assert_refused(before, without(before.program, "S0"))


def test_a_local_that_shrinks_under_its_statements():
    before = scheduled(k.pipeline)._proven
    local = before.program.array["t"]
    shorter = replace(local, shape=(local.extents[0] - 1,))
    assert_refused(before, declared(before.program, shorter), match="out of bounds")
