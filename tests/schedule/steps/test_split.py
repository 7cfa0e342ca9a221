import numpy as np
import pytest

import loopwright as lw
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, refused, scheduled
from tests.schedule.kernels import Integers


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (k.prefix, 'split("i", 4)'),
        (k.prefix, 'split("i", 1)'),
        (k.prefix, 'o, i = split("i", 4); split(i, 3); split(o, 2)'),
        (k.suffix, 'split("i", 3)'),
        (k.stepped, 'split("i", 2); o, _ = split("j", 2); parallelize(o)'),
        (k.solve, 'split("i", 2); split("j", 3)'),
        (k.never, 'split("j", 2); split("i", nparts=2)'),
        (k.triangle, 'o, _ = split("j", 2); reorder(o, "i"); parallelize(o)'),
        (k.suffix, 'split("i", nparts=3)'),
        (k.matmul, 'tile(["i", "j", "k"], [2, 3, 2]); parallelize("i_tile")'),
        (k.matmul, 'tile(["i", "k"], [2, 3])'),
        (k.matmul, 'tile(["k", "i"], [2, 3])'),
        (k.matmul, '_, p = tile(["i", "j"], [4, 4]); tile(p, [2, 3])'),
        (k.stepped, 'tile(["i", "j"], [3, 2])'),
        (k.triangle, 'tile(["i", "j"], [3, 2])'),
        (k.temporary, 'tile(["i", "j"], [3, 2]); parallelize("j_tile")'),
        (k.last_value, 'tile(["i", "j"], [3, 2])'),
        (k.clipped, 'tile(["i", "j"], [3, 2])'),
        (k.matvec, 'tile(["i", "j"], [3, 2])'),
        (k.row_buffer, 'tile(["i", "k"], [3, 2])'),
        (k.integer_sum, 'tile(["i", "j"], [3, 2])'),
        (k.seidel, 'skew("j", "i"); tile(["i", "j"], [2, 3])'),
        (k.seidel, 'merge("i", "j")'),
        (k.stepped, 'merge("i", "j")'),
        (k.triangle, 'merge("i", "j")'),
        (k.matvec, 'merge("i", "j")'),
        (k.matmul, 'ij = merge("i", "j"); reorder("k", ij); reverse(ij)'),
        (k.matmul, 'ij = merge("i", "j"); merge(ij, "k")'),
        (k.prefix, 'o, i = split("i", 4); both = merge(o, i); split(both, 3)'),
    ],
)
def test_accepted(kernel, script):
    accepted(kernel, script)


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (
            k.matmul,
            't, _ = tile(["i", "j"], [2, 3]); both = merge("i_tile", "j_tile"); parallelize(both)',
        ),
        (k.stepped, 'o, i = split("j", nparts=2); parallelize(o); vectorize(i)'),
        (k.last_value, 'o, _ = split("i", nparts=3); parallelize(o)'),
        (k.last_value, 'both = merge("i", "j"); parallelize(both)'),
    ],
)
def test_with_threads(kernel, script):
    accepted(kernel, script, compiled=True)


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (k.seidel, 'tile(["i", "j"], [4, 4])'),
        (k.float_sum, 'tile(["i", "j"], [2, 2])'),
        (k.prefix, 'o, _ = split("i", nparts=2); parallelize(o)'),
        (k.prefix, 'o, i = split("i", 4); reorder(i, o)'),
        (k.columns, 'both = merge("i", "j"); parallelize(both)'),
        (k.columns, 'parallelize("j"); merge("i", "j")'),
    ],
)
def test_illegal(kernel, script):
    refused(kernel, script)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('split("i", 0)', "at least 1"),
        ('split("i", nparts=-1)', "at least 1"),
        ('split("i")', "either a factor or nparts"),
        ('split("i", 2, nparts=2)', "either a factor or nparts"),
        ('split("S0", 2)', "a statement, not a loop"),
        ('tile(["i", "j"], [2])', "one size for each loop"),
        ('tile(["i", "i"], [2, 2])', "each loop once"),
        ('merge("i", "k")', "lies between"),
        ('merge("j", "i")', "not inside"),
        ('both = merge("i", "j"); split(both, 4)', "not affine"),
    ],
)
def test_not_applicable(script, reason):
    refused(k.matmul, script, lw.NotApplicable, reason)


def test_a_split_makes_blocks_of_iterations_and_a_tile_cuts_at_multiples():
    def far_apart(a: Integers):
        for i in range(2, len(a) - 4):
            if i < 6:
                a[i + 1] += a[i]

    # Iterations 2 to 5 are one block of the split, but lie in two tiles.
    accepted(far_apart, 'o, _ = split("i", 4); parallelize(o)')
    refused(far_apart, '(t,), _ = tile(["i"], [4]); parallelize(t)')


def test_an_array_is_no_factor():
    with pytest.raises(lw.NotApplicable, match="takes an integer"):
        scheduled(k.matmul).split("i", np.array([4, 8]))
