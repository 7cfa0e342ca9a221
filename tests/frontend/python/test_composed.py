"""The functions that are made of others give NumPy's values."""

import runpy

import numpy as np
import pytest

import loopwright as lw

CALLS = [
    "np.cross(x[:3], y[:3])",
    "np.cross(a[:, :3], x[:3].astype(np.float32))",
    "np.cross(whole[:3], whole[-3:])",
    *(
        f"np.{name}(x, y.astype(np.float32){mode})"
        for name in ("convolve", "correlate")
        for mode in (", 'full'", ", mode='same'", ", 'valid'")
    ),
    "np.convolve(x[::-1], y) + np.correlate(x, y)[0]",
    "np.sinc(x - x[0]) + np.sinc(y[0])",
    "np.logaddexp(np.log(whole + 4.0), -np.inf) + np.logaddexp(x, x[0])",
    "np.trapezoid(x) + np.trapezoid(x, x * x) + np.trapezoid(y, dx=0.5)",
    "np.corrcoef(a)[-2:, -2:] + np.corrcoef(x, x * x)",
    "np.delete(x, whole[0])",
    "np.delete(x, whole[:2])",
    "np.linalg.det(a) + np.linalg.det(a * 0)",
    "np.diag(x, 1) + np.diag(x, -1)",
    "np.concatenate((np.diag(a[1:], 2), np.diag(a, -1), np.diag(a, 9)))",
    "np.diff(x, 3)",
]


def function_of(call, folder):
    (folder / "f.py").write_text(f"import numpy as np\ndef f(x, y, a, whole):\n    return {call}\n")
    return runpy.run_path(str(folder / "f.py"))["f"]


def arguments(n, m):
    random = np.random.default_rng(n)
    return (
        random.normal(size=n),
        random.random(m),
        random.normal(size=(m, m)),
        random.integers(-4, 4, n),
    )


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_numpys_value(call, tmp_path):
    function = function_of(call, tmp_path)
    fast = lw.njit(function, fallback=False)
    for args in (arguments(9, 4), arguments(5, 5), arguments(40, 7)):
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(fast(*args), function(*args), 1e-6, 1e-12, strict=True)


def test_what_the_loops_do_not_take_is_left_to_numpy(tmp_path):
    function, args = function_of("np.convolve(x, y, 'same')", tmp_path), arguments(3, 6)
    assert np.array_equal(lw.njit(function)(*args), function(*args))
    with pytest.warns(lw.FallbackWarning, match="np.convolve"):
        assert np.array_equal(lw.jit(function)(*args), function(*args))
