from random import Random

import pytest

import loopwright as lw
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.judge import Counts, Judge
from loopwright.fuzz.machine_code import Examples
from loopwright.fuzz.notations import random_notation
from loopwright.testing.c_reference import original


def drawn(language, seed):
    return random_notation(Dice(Random(seed)), language)


def examples_of(language, seed, folder, tally):
    """Making them compares a Python kernel with NumPy."""
    kernel = drawn(language, seed).load(folder)
    return kernel, Examples(Judge(kernel, "strict", seed, tally), is_generated=True)


@pytest.mark.slow
def test_array_expressions_compute_what_numpy_does(tmp_path):
    tally = Counts()
    for seed in range(40):
        kernel, examples = examples_of("python", seed, tmp_path, tally)
        if seed % 20 == 0:
            examples.require_agreement(lw.optimize(kernel).compile(), "compiled", "it is wrong")
    assert tally.events["calls compared with CPython"] >= 40


@pytest.mark.slow
def test_spellings_compute_what_the_compiler_makes_of_them(tmp_path):
    compared = 0
    for seed in range(16):
        try:
            kernel, examples = examples_of("c", seed, tmp_path, Counts())
        except lw.SourceError as error:
            # As in `MAX(0, i - 1)` with an unsigned `i`.
            assert "wraps around" in error.message
            continue
        examples.require_agreement(original(kernel, "strict"), "front end", "it differs", (1,))
        compared += bool(examples.found)
    assert compared >= 10


@pytest.mark.parametrize(
    ("language", "wanted"),
    [
        ("python", ["::-1", "newaxis", ".T", "where", ".sum(", " @ ", "continue", "i * m + j"]),
        ("c", [") * w + (", " **", ")[w]", "p->", "(size_t i", "AT(A", "= MAX(", "(*(a + "]),
    ],
)
def test_kernels_cover_the_constructs(language, wanted):
    text = "".join(drawn(language, seed).source for seed in range(200))
    assert [each for each in wanted if each not in text] == []
