"""The benchmark must not time wrong results, nor be stopped by a contestant."""

import json
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.contest import Contest, Entry, Result
from benchmarks.contestants import REFERENCE, Compiler
from benchmarks.kernels import CASES
from benchmarks.shapes import Shaper
from benchmarks.slowdowns import Duel, Measurement, sweep
from loopwright.frontend.kernel import program_of
from loopwright.ir.affine import var


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_reference_and_numpy_compute_what_python_does(case, tmp_path):
    expected, actual = case.arguments(8), case.arguments(8)
    returned = case.function(*expected)
    reference, _ = REFERENCE.build(case, 8, tmp_path)
    assert reference(*actual) == returned
    for want, got in zip(expected, actual, strict=True):
        assert np.isfinite(want).all()
        # NumPy's exp rounds differently from libm's.
        np.testing.assert_allclose(got, want, rtol=1e-5 if case.family == "attention" else 0)
    if case.numpy:
        case.numpy(*(library := case.arguments(8)))
        np.testing.assert_allclose(library[0], expected[0], rtol=1e-5, atol=1e-12)


@pytest.mark.slow
def test_contestants_that_go_astray_are_reported_and_not_timed(tmp_path):
    def with_sqrt(name, replacement):
        header = tmp_path / f"{name}.h"
        header.write_text(f"#include <math.h>\n#define sqrt(x) ({replacement})\n")
        return Compiler(name, ("gcc", "-include", str(header)))

    contestants = [
        Compiler("absent", ("no-such-compiler",)),
        Compiler("broken", ("gcc", "--no-such-option")),
        with_sqrt("wrong", "x"),
        with_sqrt("crashes", "__builtin_trap(), x"),
        with_sqrt("hangs", "{ int pause(void); pause(); x; }"),
        Compiler("gcc", ("gcc",)),
    ]
    with closing(Contest(REFERENCE, contestants, repetitions=2, timeout=6)) as contest:
        result = contest.hold(CASES["euclidean"], 8)
    assert {each.contestant: (each.status, len(each.seconds)) for each in result.entries} == {
        "absent": ("missing", 0),
        "broken": ("failed", 0),
        "wrong": ("wrong", 0),
        "crashes": ("failed", 0),
        "hangs": ("timeout", 0),
        "gcc": ("ok", 2),
    }
    assert "- absent: missing, no-such-compiler is not installed" in tables.suite([result])


def test_a_column_is_its_best_build_and_the_best_rival_is_found_for_each_kernel():
    def result(kernel, **seconds):
        entries = [Entry(n, n.partition("_")[0], seconds=[s, 2 * s]) for n, s in seconds.items()]
        return Result(kernel, "family", 8, entries)

    results = [
        result("one", gcc=8, pluto_a=6, pluto_b=2, loopwright=1),
        result("two", gcc=8, polly=16, loopwright=1),
    ]
    assert tables.speedups(results, "loopwright", tables.COMPILERS) == {"one": 2, "two": 8}
    rows = [" ".join(row.replace("|", " ").split()) for row in tables.suite(results).splitlines()]
    assert "the best of gcc, Polly and Pluto **4.00**" in rows
    assert "**geometric mean** **4.00** (1) **0.50** (1) **8.00**" in rows


@pytest.mark.parametrize(
    ("command", "options", "finishers"),
    [
        (
            "suite",
            "fir -p numba -p numpy --fp strict",
            ["gcc", "numba", "numpy", "loopwright strict"],
        ),
        ("sweep", "", ["numpy", "loopwright fma"]),
    ],
)
@pytest.mark.slow
def test_a_run_writes_a_table_json_and_a_chart(command, options, finishers, tmp_path):
    words = [command, *options.split(), "--size", "9", "-o", tmp_path]
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "benchmarks", *words], cwd=root, check=True)
    entries = json.loads((tmp_path / f"{command}.json").read_text())["results"][0]["entries"]
    assert [entry["contestant"] for entry in entries if entry["seconds"]] == finishers
    assert entries[-1]["facts"].keys() >= {"optimise_seconds", "peak_megabytes", "compile_seconds"}
    assert finishers[-1] in (tmp_path / f"{command}.md").read_text()
    assert (tmp_path / f"{command}.png").read_bytes().startswith(b"\x89PNG")


def test_thin_shapes_cut_each_size_and_keep_their_work():
    shaper = Shaper(CASES["fir"])
    shapes = shaper.shapes()
    assert [each.kind for each in shapes[:4]] == ["large", "medium", "small", "tiny"]
    thin = [tuple(each.loops.values()) for each in shapes[4:]]
    assert [n for n, _ in thin[:3]] == [taps for _, taps in thin[3:]] == [1, 2, 3]
    assert all(n * taps > 10**5 for n, taps in thin)
    y, x, taps = shaper.arguments(shapes[-1])
    assert len(x) == len(y) + len(taps) - 1


def test_the_shapes_sweep_notices_a_wrong_result():
    case = CASES["polynomial_product"]
    program = program_of(case.kernel)
    halved = tuple(replace(s, domain=s.domain & (var("j") > 3)) for s in program.statements)
    (right,), (wrong,) = (
        sweep([Duel(case, each, "fma")], ["tiny"])
        for each in (program, replace(program, statements=halved))
    )
    assert right.fault is None and wrong.fault.startswith("c[0] is")


def test_a_fixed_cost_is_forgiven_but_is_no_gain():
    def ratio(**seconds):
        return Measurement("kernel", "tiny", {}, "", seconds).ratio

    assert ratio(plain=20e-9, c=25e-9, python=900e-9) == 1
    assert ratio(plain=1e-6, c=1e-6, python=3e-6) == pytest.approx(0.5)


def test_the_shapes_sweep_prints_the_worst_ratio_first(tmp_path):
    words = ["shapes", "fir", "--kind", "tiny", "--kind", "small", "-o", tmp_path]
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-m", "benchmarks", *words], cwd=root, check=True)
    found = json.loads((tmp_path / "shapes.json").read_text())["results"]
    first, second = (Measurement(**each) for each in found)
    assert first.ratio <= second.ratio
    assert f"fir, {first.kind}" in (tmp_path / "shapes.md").read_text().splitlines()[2]
