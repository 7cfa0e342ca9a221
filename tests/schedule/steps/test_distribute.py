import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, refused, shape_of
from tests.schedule.kernels import Matrix


def test_temporaries_are_expanded_and_the_parts_compose():
    script = (
        'p, q, r = distribute("i", [["S0"], ["j"], ["S2"]]); tile([q, "j"], [2, 2]); parallelize(r)'
    )
    assert shape_of(accepted(k.matvec, script), "total") == (None,)


def test_the_groups_run_in_the_order_given():
    refused(k.matvec, 'distribute("i", [["S2"], ["S0", "S1"]])')
    refused(k.jacobi, 'distribute("t", [["i"], ["j"]])')


def test_every_statement_needs_a_group():
    refused(k.matvec, 'distribute("i", [["S0"], ["S1"]])', lw.NotApplicable, "S2 is in no group")


def test_each_copy_of_a_loop_may_expand_a_temporary():
    def squares(b: Matrix, a: Matrix):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                t = a[i, j] + 1.0
                b[i, j] = t * t

    accepted(squares, 'tile(["i"], [4]); separate_tail(); distribute("j", [["S0"], ["S1"]])')
