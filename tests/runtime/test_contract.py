"""A C kernel's pointers say nothing of their lengths, so a call from Python checks them."""

from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.emit.function import emit_function
from loopwright.frontend.kernel import program_of
from loopwright.ir.affine import any_of, var
from loopwright.runtime.loader import load


@pytest.fixture
def compiled(tmp_path):
    def build(parameters, loops):
        path = tmp_path / "kernel.c"
        path.write_text(f"void f({parameters}) {{\n#pragma scop\n{loops}\n#pragma endscop\n}}\n")
        return load(program_of(lw.from_c(path)), "strict")

    return build


def test_a_pointer_is_checked_against_the_range_that_is_accessed(compiled):
    f = compiled("int low, int n, double *a", "for (int i = low; i < n; i++) a[i + 1] = i;")
    a = np.zeros(4)
    for low, n in [(0, 4), (-2, 1)]:
        with pytest.raises(
            IndexError, match=r"`a` of f.. would be indexed beyond its shape \(4,\)"
        ):
            f(low=low, n=n, a=a)
    f(low=50, n=50, a=a)
    assert not a.any()
    f(low=-1, n=3, a=a)
    assert a.tolist() == [-1, 0, 1, 2]


def test_a_loop_that_is_left_early_needs_only_the_cells_that_it_reaches(compiled):
    f = compiled("int n, double *a", "for (int i = 0; i < n; i++) { if (!a[i]) break; a[i]++; }")
    f(n=100, a=(a := np.array([1.0, 2, 0])))
    assert a.tolist() == [2, 3, 0]
    with pytest.raises(IndexError):
        f(n=100, a=np.ones(3))


def test_a_flat_matrix_may_end_within_its_last_row(compiled):
    loops = "for (int i = 0; i < n; i++) for (int j = 0; j < 2; j++) c[i * m + j] = 1;"
    f = compiled("int n, int m, double *c", loops)
    flat, square = np.zeros(5), np.zeros((2, 3))
    f(n=2, m=3, c=flat)
    f(n=2, m=3, c=square)
    assert flat.tolist() == square.ravel()[:5].tolist() == [1, 1, 0, 1, 1]
    with pytest.raises(IndexError):
        f(n=2, m=3, c=np.zeros(4))
    with pytest.raises(ValueError, match="length 3 in dimension 1, not 2"):
        f(n=2, m=3, c=np.zeros((3, 2)))
    with pytest.raises(ValueError, match="m = 1"):
        f(n=2, m=1, c=flat)


def test_an_indirect_subscript_is_checked_as_it_runs(compiled):
    f = compiled("int n, int *at, double *a", "for (int i = 0; i < n; i++) a[at[i]] += 1;")
    memory = np.zeros(5)
    f(n=2, at=np.array([2, 0], np.int32), a=memory[1:4])
    for wild in (3, -1):
        with pytest.raises(IndexError):
            f(n=1, at=np.array([wild], np.int32), a=memory[1:4])
    assert memory.tolist() == [0, 1, 0, 1, 0]


def test_a_scalar_that_is_written_is_an_array_of_one_element(compiled):
    f = compiled("int n, double *a, double *s", "for (int i = 0; i < n; i++) *s += a[i];")
    s = np.ones(1)
    f(n=3, a=np.arange(3.0), s=s)
    assert s[0] == 4
    with pytest.raises(TypeError, match="NumPy array"):
        f(n=3, a=np.arange(3.0), s=1.0)


def test_the_comment_on_the_precondition_does_not_depend_on_the_order_of_its_parts():
    @lw.kernel
    def fill(a: lw.f64[:], n: int):
        for i in range(n):
            a[i] = 1.0

    program = lw.Schedule(fill)._program
    parts = var("n") <= 0, var("n") <= var("a_0")
    texts = {
        emit_function(replace(program, precondition=any_of(order)), "strict")
        for order in (parts, parts[::-1])
    }
    assert len(texts) == 1
