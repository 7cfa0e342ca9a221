"""Our own reductions are proved, through their partial results, and spoilt ones are not."""

import re
from functools import cache

import pytest

import loopwright as lw
from loopwright.emit.region import rewrite
from loopwright.frontend.c.kernel import region_of
from loopwright.prover.output.proof import prove_blocks
from tests.frontend.c.programs import write

# The type of `s` and of the cells, and an iteration.
LOOPS = {
    "dot": ("double", "double", "s += a[i] * b[i];"),
    "wider": ("long", "int", "s += a[i];"),
    "count": ("int", "float", "if (a[i] > 0) s++;"),
    "gains": ("long", "long", "if (a[i] > 0) s += a[i];"),
    "arms": ("double", "double", "if (a[i] > 0) s += a[i]; else s -= b[i];"),
    "staged": ("double", "double", "s += a[i]; b[i] = fmin(a[i], b[i]);"),
    "product": ("float", "float", "s *= a[i];"),
    "bits": ("unsigned", "unsigned", "s ^= a[i] * 7;"),
    "top": ("int", "int", "if (a[i] > s) s = a[i];"),
    "peak": ("double", "double", "if (a[i] > s) s = a[i];"),
    "least": ("double", "double", "s = fmin(s, a[i]);"),
}
SPOILED = [
    ("dot", r"s_part != -0\.0", "s_part != 1.0"),
    ("dot", r"s_part != -0\.0", "s_part > 0.0"),
    ("dot", r"s_part = -0\.0", "s_part = 1.0"),
    ("dot", r"s \+= s_part;", "s = s_part;"),
    ("dot", r"reduction\(\+", "reduction(*"),
    ("wider", r"\(long long\)s_part\)", "(int)s_part)"),
    ("wider", r"\(unsigned long long\)\(long long\)", "(unsigned)"),
    ("wider", r"unsigned long long s_part", "unsigned s_part"),
    ("gains", r"a_\[i\] > 0LL", "(unsigned long long)a_[i] > 0"),
    ("arms", r"-= b_", "+= b_"),
    ("staged", r"s_part = s_part_lane;", ""),
    ("staged", r"double s_part_lane", "float s_part_lane"),
    ("top", r"s_part != \(-2147483647 - 1\)", "s_part != 0"),
    ("peak", r"omp_in > omp_out", "omp_in < omp_out"),
    ("peak", r"omp_priv = -", "omp_priv = "),
    ("least", r"s_part == s_part", "s_part != s_part"),
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    @cache
    def written(name):
        total, cell, body = LOOPS[name]
        source = f"""#include <math.h>
        {total} f(int n, {total} s, {cell} *restrict a, {cell} *restrict b) {{
          [[
          for (int i = 0; i < n; i++) {{ {body} }}
          ]]
          return s;
        }}"""
        kernel = lw.from_c(write(tmp_path_factory.mktemp(name), source))
        schedule = lw.Schedule(kernel, fp="fast")
        schedule.apply('vectorize("i")\nparallelize("i", min_work=1000)')
        region = region_of(kernel)
        return region, rewrite([(region, schedule._program, "")], "fast").decode()

    return written


def obstacle(region, text, fp="fast"):
    return prove_blocks([region], text.encode(), fp)[0].obstacle


@pytest.mark.parametrize("name", LOOPS)
def test_a_reduction_is_proved(written, name):
    assert "reduction(" in written(name)[1]
    assert obstacle(*written(name)) is None


@pytest.mark.parametrize(("name", "old", "new"), SPOILED)
def test_a_spoiled_one_is_not(written, name, old, new):
    region, text = written(name)
    spoiled, count = re.subn(old, new, text)
    assert count, text
    assert obstacle(region, spoiled) is not None


@pytest.mark.parametrize(("name", "is_exact"), [("dot", False), ("peak", False), ("wider", True)])
def test_only_one_of_integers_is_proved_bit_for_bit(written, name, is_exact):
    assert (obstacle(*written(name), "strict") is None) == is_exact
