"""Random affine conditions mean the same in C, and in a call's checks, as they do in the IR."""

import ctypes
import itertools
import random

import pytest

from loopwright.emit.dialect import Dialect, EmbeddedDialect
from loopwright.emit.indices import Indices
from loopwright.emit.text import Text
from loopwright.ir.affine import choose, maximum, minimum, var
from loopwright.runtime import cache
from loopwright.runtime.contract import predicate

POINTS = [{"x": x, "n": n} for x, n in itertools.product((-9, -4, -1, 0, 2, 7), repeat=2)]


def function(rng, depth):
    if not depth:
        return var(rng.choice("xn")) * rng.choice((-2, -1, 1, 3)) + rng.randint(-2, 2)
    one, other = function(rng, depth - 1), function(rng, depth - 1)
    divisor = rng.choice((2, 3, 4, -5))
    picked = choose(condition(rng, depth - 1), one, other)
    forms = (one // divisor, one % divisor, minimum(one, other), maximum(one, other, 0), picked)
    return rng.choice(forms) * rng.choice((-1, 1, 1, 2)) + rng.choice((0, 0, 1, other))


def condition(rng, depth):
    one, other = function(rng, depth), function(rng, 0)
    third = function(rng, 0) > 0
    return rng.choice((one < other, one.equals(other), (one >= 0) & third, (one <= 1) | third))


FUNCTIONS = [function(random.Random(seed), 2) for seed in range(60)]
CONDITIONS = [condition(random.Random(seed), 2) for seed in range(60)]


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize("kind", [Dialect, EmbeddedDialect])
def test_in_c(kind):
    dialect = kind("lw_")
    indices = Indices(Text, dialect.use)
    texts = [*map(indices.affine, FUNCTIONS), *map(indices.condition, CONDITIONS)]
    lines = [
        "#include <stdint.h>",
        *dialect.definitions(),
        "void all(long long x, long long n, long long *out) {",
        *(f"*out++ = {text};" for text in texts),
        "}",
    ]
    # Random conditions can be tautologies, which compilers warn of.
    compiled = ctypes.CDLL(cache.build("\n".join(lines), "strict", ["-O0", "-Wno-error"])).all
    for point in POINTS:
        out = (ctypes.c_longlong * len(texts))()
        compiled(*map(ctypes.c_longlong, point.values()), out)
        assert list(out) == [each.evaluate(point) for each in FUNCTIONS + CONDITIONS]


def test_as_bytecode():
    for each in CONDITIONS:
        assert list(map(predicate(each), POINTS)) == list(map(each.evaluate, POINTS))
