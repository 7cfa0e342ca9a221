"""What `lw.jit` does for long arrays and short rows changes no value."""

import numpy as np

import loopwright as lw


def test_short_rows_are_written_out_for_each_length():
    def centred(points, centre):
        return (points - centre) * points[:, -1:]

    jitted = lw.jit(centred)
    for shape in ((2000, 3), (2000, 4), (5, 3), (2000, 5), (0, 3), (1, 300), (2, 300), (300, 1)):
        args = np.arange(np.prod(shape), dtype=float).reshape(shape), np.arange(float(shape[1]))
        np.testing.assert_array_equal(jitted(*args), centred(*args))
    assert "unroll" in str(jitted.schedule(np.ones((2000, 3)), np.ones(3)).log)


def test_a_long_view_of_a_new_array_is_not_copied():
    def backwards(x):
        return np.cumsum(x)[::-1]

    def flattened(x):
        pairs = np.zeros((len(x), 2))
        pairs[:, 1] = x
        return pairs.reshape(2 * len(x))

    for function in (backwards, flattened):
        jitted = lw.jit(function)
        for length in (7, 40_000, 0, 50_001):
            x = np.arange(float(length))
            np.testing.assert_array_equal(result := jitted(x), function(x))
            assert (result.base is not None) == (length > 7)


def test_the_blocks_of_a_long_sum_are_shared_out_evenly():
    def total(x):
        y = np.exp(x)
        y /= 3
        return y.sum()

    jitted, x = lw.jit(total, fp="fast"), np.linspace(0, 1, 100_001)
    np.testing.assert_allclose(jitted(x), total(x), 1e-13)
    assert "2048" not in str(jitted.schedule(x).log)
    assert "dynamic" not in str(lw.jit(lambda x: (x * x).sum(), fp="fast").schedule(x).log)


def test_tiny_products_in_a_loop_have_constant_sides_and_others_still_run():
    def chained(ms):
        total = ms[0].copy()
        for k in range(1, len(ms)):
            total[:] = total @ ms[k]
        return total

    jitted = lw.jit(chained, fallback=False)
    assert "in range(3)" in str(jitted.schedule(np.ones((5, 3, 3))))
    for side in 3, 2, 9, 11:
        ms = np.arange(4.0 * side * side).reshape(4, side, side) % 3
        np.testing.assert_array_equal(jitted(ms), chained(ms))
