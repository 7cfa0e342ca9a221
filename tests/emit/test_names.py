"""Whatever the user's names and text are, the C compiles and means the same."""

import ctypes
import re
import runpy

import numpy as np
import pytest

from loopwright.emit.function import emit_function
from loopwright.emit.names import is_reserved
from loopwright.frontend.kernel import program_of
from loopwright.runtime import cache, toolchain
from loopwright.runtime.loader import load

TEMPLATE = """
import math
import numpy as np
import loopwright as lw

@lw.kernel
def {0}({1}: lw.f64[:], {2}: lw.i64[:], {3}: int):
    {4} = np.zeros({3})
    for {5} in range(min({3}, len({2}))):
        {4}[{5}] = math.exp({1}[{2}[{5}] // 2])
        {1}[{5}] = {4}[{5}] + 1
"""


def kernel_named(tmp_path, names):
    path = tmp_path / "named.py"
    path.write_text(TEMPLATE.format(*names), encoding="utf-8")
    return runpy.run_path(str(path))[names[0]]


@pytest.mark.usefixtures("each_compiler")
@pytest.mark.parametrize(
    "names",
    [
        "main double exp register NAN int64_t",
        "y1 status done at free lw_min",
        "größe α alpha 変数 __x linux",  # noqa: RUF001
        "lw_min cblas_dgemm at n t i",
        "div t_bytes t_memory lw_times t lw2_min",
    ],
)
def test_awkward_names(tmp_path, names):
    kernel = kernel_named(tmp_path, names.split())
    expected, actual, at = np.zeros(3), np.zeros(3), np.array([4, 0, 2])
    kernel.py_func(expected, at, 3)
    load(program_of(kernel), "strict")(actual, at, 3)
    np.testing.assert_array_equal(actual, expected)
    cache.build(emit_function(program_of(kernel), "strict"), "strict")


def test_plain_names_are_kept(tmp_path):
    program = program_of(kernel_named(tmp_path, ["spread", "x", "where", "n", "gamma", "i"]))
    source = emit_function(program, "strict")
    assert "x[i] = gamma[i] + 1.0;" in source
    assert hasattr(ctypes.CDLL(cache.build(source, "strict")), "spread")


@pytest.mark.usefixtures("each_compiler")
def test_every_plain_macro_of_the_headers_is_avoided(tmp_path):
    source = emit_function(program_of(kernel_named(tmp_path, "fabcde")), "strict")
    command = [*toolchain.compiler().command, *toolchain.flags("strict"), "-dM", "-E", "-xc", "-"]
    macros = re.findall(r"#define (\w+) ", toolchain.run(command, input=source))
    assert "M_PI" in macros
    assert [name for name in macros if not is_reserved(name)] == []


@pytest.mark.usefixtures("each_compiler")
def test_a_comment_stays_a_comment(tmp_path):
    program = program_of(kernel_named(tmp_path, "fabcde"))
    comment = 'split("i", 4) */\n#error /*/ **// ??/\n*\\\n/ \r#error \x00 \u202e \udc80'
    source = emit_function(program, "strict", comment)
    assert 'split("i", 4)' in source
    assert hasattr(ctypes.CDLL(cache.build(source, "strict")), "f")
