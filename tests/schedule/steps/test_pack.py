import pytest

import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, refused, shape_of
from tests.schedule.kernels import Matrix


def scaled(c: Matrix, a: Matrix, b: Matrix):
    n, m = c.shape
    for i in range(n):
        for k_ in range(a.shape[1]):
            for j in range(m):
                c[i, j] += a[i, k_] * (2.0 * b[j, k_])


def test_a_padded_register_tile_with_threads():
    script = """
        (jo,), (j,) = tile(["j"], [4])
        reorder(jo, "i", "k_", j)
        pack("i", "2.0 * b[j, k_]", ["k_", j])
        cache("k_", "c")
        pad("k_", [j])
        vectorize(j)
        parallelize(jo)
    """
    s = accepted(scaled, script, compiled=True)
    assert shape_of(s, "b_pack") == (None, 4) and "for j_point in range(4):" in str(s)


def test_an_operand_that_changes_in_the_node_cannot_be_packed():
    assert refused(k.prefix, 'pack("i", "3 * a[i - 1]", ["i"])').witness.array == "a"


def test_spare_iterations_may_not_write_an_argument():
    refused(k.matmul, '_, j = split("j", 4); reorder("k", j); pad("k", [j])', lw.ScheduleError)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('pack("i", "b[k, j]", ["j"])', 'varies with "k" too'),
        ('pack("i", "b[j, j]", ["j"])', "exactly one statement"),
        ('pad("i", ["j"])', "constant ranges"),
    ],
)
def test_not_applicable(script, reason):
    refused(k.matmul, script, lw.NotApplicable, reason)


def test_a_clamp_can_be_named_as_its_conditional():
    def clamp(a: lw.f64[:]):
        for i in range(len(a)):
            if a[i] > 0.5:
                a[i] = 0.5

    accepted(
        clamp,
        'cache("S0", "a")\ncache("a_cache_in", "a")\ninline("a_cache")\n'
        'pack("a_cache_out0", "0.5 if a_cache_2[0] > 0.5 else a_cache_2[0]", ["a_cache_out0"])',
    )
