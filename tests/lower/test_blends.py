"""Masked stores of complex numbers keep the cells that the mask leaves out."""

import numpy as np

import loopwright as lw


def squared_inside(z):
    inside = z.real < 1
    z[inside] = z[inside] * z[inside]


def copy_squared_inside(a):
    z = a.copy()
    squared_inside(z)
    return z


def test_only_an_array_of_our_own_is_stored_to_outside_the_mask():
    a = (np.arange(37.0) % 4 - 1) * (1 + 2j)
    a[5], a[7] = complex(np.nan, -0.0), complex(np.inf, np.nan)
    jitted = lw.jit(copy_squared_inside)
    assert jitted(a).tobytes() == copy_squared_inside(a).tobytes()
    assert "lw_pick_f64" in jitted.schedule(a).to_c()
    assert "lw_pick_f64" not in lw.jit(squared_inside).schedule(a).to_c()


def test_no_cell_is_touched_that_the_guard_keeps_in_bounds():
    def shifted(a):
        z = np.zeros_like(a)
        for i in range(len(a)):
            if a[i].real > 0 and i + 1 < len(a):
                z[i + 1] = a[i + 1] * a[i]
        return z

    assert "lw_pick_f64" not in lw.jit(shifted).schedule(np.ones(9, complex)).to_c()
