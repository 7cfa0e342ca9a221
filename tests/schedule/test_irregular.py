"""Steps round, in and on loops that the data end."""

import re

import numpy as np
import pytest

import loopwright as lw
from tests.schedule.harness import accepted, kernel_of, loop_names, refused, scheduled
from tests.schedule.kernels import Integers, Matrix, Vector


def halved(b: Matrix, a: Matrix):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            v = 9.0 * a[i, j]
            while v > 1.0:
                v /= 2.0
            b[i, j] = v


def found(at: Integers, c: Vector, a: Matrix):
    for i in range(a.shape[0]):
        c[i] = 2.0 * c[i]
        for j in range(a.shape[1]):
            if a[i, j] > 1.0:
                at[i] = j
                break
        else:
            at[i] = -1
        a[i, 0] += 1.0


def ragged(y: Vector, c: Vector, a: Matrix, idx: Integers):
    for r in range(len(idx)):
        c[r] += 1.0
        for p in range(idx[r]):
            y[r] += a[r, p]
    for q in range(len(idx)):
        c[q] *= y[q]


def settled(b: Matrix, a: Matrix):
    n, m = a.shape
    t = np.empty((n, m))
    rounds = 0
    while rounds < 3 or (rounds < 5 and n * m > 0 and b[0, 0] > 0.0):
        for i in range(n):
            for j in range(m):
                t[i, j] = a[i, j] + b[i, j] / 8.0
        for p in range(n):
            for q in range(m):
                b[p, q] = 1.5 * t[p, q]
        rounds += 1


def powered(c: Matrix, a: Matrix, b: Matrix):
    n = len(c)
    rounds = 0
    while rounds < 2 or (rounds < 3 and n > 0 and c[0, 0] > 0.0):
        for i in range(n):
            for j in range(c.shape[1]):
                for k in range(c.shape[1]):
                    c[i, j] += a[i, k] * b[k, j]
        rounds += 1


def until(a: Vector):
    for i in range(len(a)):
        a[i] *= 2.0
        if a[i] < -2.0:
            break


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (halved, 'tile(["i", "j"], [2, 4]); parallelize("i_tile"); separate_tail()'),
        (halved, 'reorder("j", "i"); merge("j", "i"); parallelize("j_i")'),
        (halved, 'fission("j", "while"); cache("j_second", "b")'),
        (halved, 'distribute("i", [["S0"], ["while"], ["S2"]])'),
        (halved, 'wrap("i", [["S0", "j // 2"], ["S1", "j // 2"], ["S2", "j // 2"]])'),
        (
            halved,
            'permute(["i", "j"], "lambda i, j: [i + j, j]"); specialize("while", "j_new < 2")',
        ),
        (halved, 'expand("v", "j"); unroll("while", 2)'),
        (found, 'fission("i", "j"); parallelize("i_first")'),
        (found, 'swap("j", "S0")'),
        (found, 'distribute("i", [["j"], ["S0", "S3"]])'),
        (ragged, 'swap("p", "S0"); fuse("r", "q"); parallelize("r_fused")'),
        (ragged, 'distribute("r", [["p"], ["S0"]])'),
        (ragged, 'fission("r", "S0"); reverse("r_second")'),
        (settled, 'inline("t"); tile(["p", "q"], [2, 2]); parallelize("p_tile")'),
        (settled, 'compute_at("t", "p"); parallelize("p"); vectorize("q")'),
        (settled, 'fuse("i", "p"); fuse("j", "q"); contract("t")'),
        (settled, 'pluto_fuse("i", "p")'),
        (settled, 'var_reorder("t", [1, 0]); reorder("j", "i"); cache("q", "b")'),
        (settled, 'auto_inline("elementwise")'),
        (settled, 'parallelize("i"); parallelize_as("p", "i", "t")'),
        (settled, 'pack("i", "a[i, j]", ["j", "i"]); cache("j", "b")'),
        (until, 'split("i", 4); unroll("i_inner")'),
    ],
)
def test_accepted(kernel, script):
    accepted(kernel, script)


def line_of(kernel, offset):
    return kernel.__code__.co_firstlineno + offset


@pytest.mark.parametrize(
    ("kernel", "script", "words"),
    [
        (until, 'parallelize("i")', f'the loop "i" may be left at line {line_of(until, 4)}'),
        (until, 'reverse("i")', f'the loop "i" may be left at line {line_of(until, 4)}'),
        (until, 'fission("i", "S0")', "may be left at line"),
        (until, 'split("i", 2); vectorize("i_inner")', '"i_inner" may be left at line'),
        (halved, 'vectorize("while")', f'"while" may be left at line {line_of(halved, 4)}'),
        (halved, 'split("while", 2)', "its iterations cannot be renumbered"),
        (halved, 'reorder("while", "j")', '"while" may be left at line'),
        (halved, 'inline("w")', 'there are "b", "a", "v"$'),
        (halved, 'pluto_permute("i")', "the search takes affine nests only"),
        (halved, 'reschedule("{ S0[i, j] -> [j, i] }")', "which a map cannot say"),
        (ragged, 'reorder("p", "r")', 'the loop "p" takes its bounds from data'),
        (ragged, 'reverse("p")', r"y\[r\] \+= a\[r, p\]"),
        (settled, 'swap("p", "i")', r"\)  t\[i, j\] = a"),
        (found, 'swap("S3", "j")', r"if a\[i, j\] > 1.0: "),
    ],
)
def test_a_refusal_speaks_of_what_the_user_wrote(kernel, script, words):
    error = refused(kernel, script, lw.ScheduleError, words)
    assert not re.search("going|taken|_start|_stop|∞", str(error).partition(")")[2])


def test_reports_speak_of_exits_and_not_of_flags():
    schedule = scheduled(until)
    assert schedule.parallelism() == {"i": f"it may be left at line {line_of(until, 4)}"}
    assert {each.array for each in schedule.dependences()} == {"a"}


def test_a_loop_s_else_goes_with_it():
    schedule = accepted(found, 'fission("i", "j")')
    assert loop_names(schedule) == ["i_first", "j", "i_second"]
    assert str(schedule).index("= -1") < str(schedule).index("i_second")


def test_a_product_in_a_while_reaches_blas():
    pytest.importorskip("scipy_openblas32")
    log = str(lw.optimize(kernel_of(powered), fp="fast").log)
    assert log == 'as_matmul("i")\n'
    assert "gemm" in accepted(powered, log, "fast", compiled=True).to_c()


def sparse(y: Vector, first: Integers, column: Integers, entry: Vector, x: Vector):
    for r in range(len(y)):
        for p in range(first[r], first[r + 1]):
            y[r] += entry[p] * x[column[p]]


def rescaled(entry: Vector, first: Integers, x: Vector):
    for r in range(len(x)):
        for p in range(first[r], first[r + 1]):
            entry[p] = x[r] * entry[p] + 1.0


def optimized(kernel, fp="strict"):
    return lw.optimize(kernel_of(kernel), fp=fp, target=lw.Target(cores=4))


@pytest.mark.parametrize(("kernel", "loop"), [(sparse, "r"), (halved, "i"), (found, "i")])
def test_the_optimiser_deals_uneven_iterations_out_as_threads_come(kernel, loop):
    assert f'parallelize("{loop}", schedule="dynamic"' in str(optimized(kernel).log)


def test_a_parallel_loop_round_a_while_is_moved_outwards():
    def columns(a: Matrix):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                v = a[i - 1, j] + 9.0 * a[i, j]
                while v > 1.0:
                    v /= 2.0
                a[i, j] = v

    log = str(optimized(columns).log)
    assert log.startswith('reorder("j", "i")\nparallelize("j", schedule="dynamic"')
    accepted(columns, log)


def test_the_optimiser_treats_nests_in_a_while_like_any_others():
    schedule = optimized(settled)
    assert [call.step for call in schedule.log] == ["inline", "vectorize", "parallelize"]
    assert f"since it may be left at line {line_of(settled, 4)}" in schedule.notes[0]
    accepted(settled, str(schedule.log))


def test_a_witness_spells_a_subscript_as_the_source_does():
    error = refused(rescaled, 'reverse("r")', lw.UnprovenSchedule)
    assert error.witness.source.text == "entry[p] = x[r] * entry[p] + 1.0"
    assert " if " not in error.message


def test_rows_whose_ranges_may_overlap_keep_their_order():
    schedule = optimized(rescaled)
    assert "parallelize" not in str(schedule.log)
    assert schedule.notes[0].endswith("depend on one another through entry")


def test_no_threads_where_each_update_would_take_a_lock(tmp_path):
    (path := tmp_path / "scale.c").write_text(
        "void scale(int n, const int *first, double *v, const double *x) {"
        "  for (int r = 0; r < n; r++) for (int p = first[r]; p < first[r + 1]; p++) v[p] *= x[r];"
        "}"
    )
    schedule = lw.optimize(lw.from_c(path, function="scale"), fp="fast", target=lw.Target(cores=4))
    assert "parallelize" not in str(schedule.log)
    assert schedule.notes[0].endswith("may update the same cells of v")
