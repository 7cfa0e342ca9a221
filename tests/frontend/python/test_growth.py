"""A translation grows no faster than its source."""

import runpy

import pytest

# What is repeated, in a function of the arrays `a` and `b` and the number `s`.
STEPS = [
    "a, b = a * b - a, a",
    "a = a * b + 1.0",
    "a = np.roll(a, 1) + np.roll(a, -1) - a",
    "a = np.roll(a, 1)",
    "a = np.diff(a)",
    "a = np.nan_to_num(np.nan_to_num(a))",
    "a = (a[:-2] + a[1:-1] + a[2:]) / 3",
    "i = i * i + i",
    "if s > {k}: a, b = b, a",
    "if s > {k} % 9: a = a + b",
    "if s > {k} % 9: a = a + 1; a[1:] *= b[1:]",
    "s = ((s or 1.0) or 2.0) or 3.0",
]


@pytest.fixture
def repeated(tmp_path):
    def function(step, count):
        body = "".join(f"    {step.format(k=k)}\n" for k in range(count))
        path = tmp_path / f"repeated_{count}.py"
        path.write_text(
            f"import numpy as np\ndef f(a, b, s):\n    i = np.arange(3)\n{body}    return a, i, s\n"
        )
        return runpy.run_path(str(path))["f"]

    return function


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.slow
def test_size_is_linear_in_the_steps(step, repeated, translation, reals):
    args = reals(200), reals(200), 7.5
    short, long = (
        len(repr(translation(repeated(step, count), *args, specialised=True).program))
        for count in (16, 48)
    )
    assert long < 5 * short


@pytest.mark.parametrize("step", STEPS)
def test_what_is_stored_on_the_way_keeps_its_value(step, repeated, agrees, reals):
    agrees(repeated(step, 12), (reals(26), reals(26), 6.5), general=False)


def test_a_chain_of_temporaries_is_not_nested_too_deeply(repeated, agrees, reals):
    agrees(repeated("a = b - a", 600), (reals(2), reals(2), 0.0), general=False)
