"""A loop that works on copies prefetches what they read next, and nothing else."""

import ctypes

import numpy as np
import pytest

import loopwright as lw
from loopwright.runtime import toolchain

RECORDER = """
const void *asked[1 << 16];
int count;
#define __builtin_prefetch(address) (asked[count++] = (address))
"""
PACKED = """
tile(["i", "j", "k"], [2, 16, 64])
reorder("k_tile", "i_tile", "j_tile", "k_point", "i_point", "j_point")
pack("j_tile", "A[i, k]", ["i_point", "k_point"])
pack("i_tile", "B[k, j]", ["j_tile", "k_point", "j_point"])
cache("k_point", "C")
"""


@lw.kernel
def product(C: lw.f64[:, 32], A: lw.f64[:, :], B: lw.f64[:, 32]):
    for i in range(len(C)):
        for j in range(32):
            for k in range(A.shape[1]):
                C[i, j] += A[i, k] * B[k, j]


@pytest.mark.parametrize(("rows", "depth"), [(16, 128), (13, 75), (1, 1), (5, 64)])
def test_the_addresses_are_the_next_cells_to_be_copied(tmp_path, rows, depth):
    schedule = lw.Schedule(product)
    schedule.apply(PACKED)
    path = str(tmp_path / "product.so")
    toolchain.compile_library(RECORDER + schedule.to_c(), ["-O1"], path)
    library = ctypes.CDLL(path)
    C, A, B = np.zeros((rows, 32)), np.ones((rows, depth)), np.ones((depth, 32))
    arguments = (
        each
        for array in (C, A, B)
        for each in (ctypes.c_void_p(array.ctypes.data), *map(ctypes.c_int64, array.shape))
    )
    library.product(*arguments)
    count = ctypes.c_int.in_dll(library, "count").value
    asked = set((ctypes.c_int64 * count).in_dll(library, "asked"))

    def lines(array):
        """The last cell of each."""
        return {array[row, at:].ctypes.data for row, at in np.ndindex(array.shape) if at % 8 == 7}

    assert (depth == C).all()
    assert asked <= lines(A) | lines(B) | lines(C)
    # A partial tile has too few turns for all the lines of the next.
    assert asked >= lines(A[2:, : depth // 64 * 64])


def test_a_loop_that_reads_memory_itself_leaves_it_to_the_processor():
    schedule = lw.Schedule(product)
    schedule.apply(PACKED.replace('pack("i_tile"', '# pack("i_tile"'))
    assert "prefetch" not in schedule.to_c()


def test_a_product_into_a_temporary_prefetches_too():
    def chain(a: lw.f64[:, :]):
        return (a @ a).sum()

    assert "__builtin_prefetch" in lw.optimize(lw.kernel(chain)).to_c()
