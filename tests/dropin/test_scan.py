"""`loopwright scan`, and the flags that `opt` takes from a project."""

import json
import re
from pathlib import Path

import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.dropin.projects import WORK, write

pytestmark = pytest.mark.usefixtures("project")

SKIPPED = """\
#include <errno.h>
#include <math.h>
int get(void);
void calls(int n, int *a) { for (int i = 0; i < n; i++) a[i] = 2 * get(); }
void few(double a[4][4]) { for (int i = 0; i < 4; i++) for (int j = 0; j < 4; j++) a[i][j] *= 2; }
void copies(int n, int *a, int *b) { for (int i = 0; i < n; i++) a[i] = b[i + 1]; }
int walks(char *s) { int n = 0; while (*s++) n += 2; return n; }
inline void small(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
int asks(int n, double *a) { for (int i = 0; i < n; i++) a[i] = log(a[i]); return errno; }
void shared(int n, volatile int *a) { for (int i = 0; i < n; i++) a[i] *= 3; }
void chain(int n, double *a) { for (int i = 1; i < n; i++) a[i] = a[i - 1] * a[i] + 1; }
static void unused(int n, float *a) { for (int i = 0; i < n; i++) a[i] *= 2; }
"""
PARTS = """\
#include <stdio.h>
#include <stdlib.h>
#line 100
void steps(int n, int m, float *a) {
    for (int t = 0; t < 9; t++) {
        for (int i = 0; i < n; i++) {
            if (m < 0) { puts("no"); exit(1); }
            for (int j = 0; j < m; j++) a[i * m + j] *= GAIN;
        }
        printf("%d", t);
    }
}
"""


def scanned(run, line):  # noqa: F811
    result = run(f"scan --json {line}")
    assert result.status == 0, result.err
    found = json.loads(result.out)
    assert found["version"] == 1
    return {each["file"]: each for each in found["files"]}


def database(**entry):
    listed = [{"directory": str(Path("build").absolute()), "file": "../parts.c", **entry}]
    write({"parts.c": PARTS, "build/compile_commands.json": json.dumps(listed)})


def test_each_loop_that_is_left_has_its_reason(run):  # noqa: F811
    write({"x.c": SKIPPED})
    functions = scanned(run, "x.c")["x.c"]["functions"]
    assert not any(each["regions"] for each in functions)
    reasons = ["`get`", "too few", "moves data", "data decide", "inlining", "errno", "volatile"]
    reasons.append("depend on one another")
    for line, (function, reason) in enumerate(zip(functions, reasons, strict=True), 4):
        (blocker,) = function["blockers"]
        assert (blocker["line"], function["line"]) == (line, line) and reason in blocker["reason"]


def test_a_light_loop_beside_a_call_through_a_pointer_is_left(run):  # noqa: F811
    step = "for (int i = 0; i < n; i++) a[i] *= 2;"
    write({"x.c": f"void f(int n, float *a, void (*g)(void)) {{ (*g)(); {step} }}"})
    write({"y.c": f"void f(int n, float *a) {{ if (*a) (*a)++; {step} }}"})
    assert "does little beside the rest" in run("scan x.c").out
    assert "optimised" in run("scan y.c").out


def test_a_function_may_take_back_what_the_flags_allow(run):  # noqa: F811
    loop = "float {}(int n, float *a) {{ float s = 0; while (n--) s += {}; return s; }}\n"
    parts = [
        'float declared(int, float *) __attribute__((optimize("no-fast-math")));\n',
        loop.format("declared", "a[n]"),
        '#pragma GCC push_options\n#pragma GCC optimize("O2")\n',
        "static float add(float x) { return x + 1e9f - 1e9f; }\n",
        "#pragma GCC pop_options\n",
        loop.format("caller", "add(a[n])"),
        '__attribute__((optimize("no-finite-math-only")))',
        loop.format("loose", "a[n]"),
    ]
    write({"x.c": "".join(parts)})
    *ruled, loose = scanned(run, "x.c --fp fast")["x.c"]["functions"]
    assert ["rules of its own" in each["blockers"][0]["reason"] for each in ruled] == [True] * 2
    assert loose["regions"]


def test_idle_cores_change_no_plan(run, monkeypatch):  # noqa: F811
    loop = "void f{0}(int n, float *a) {{ for (int i = 0; i < n; i++) a[i] *= a[i] + {0}; }}\n"
    write({"x.c": "".join(map(loop.format, range(5)))})
    monkeypatch.setattr("loopwright.dropin.planning._BUDGETS", {False: (200_000, 0)})
    found = []
    for cores in 1, 2:
        monkeypatch.setattr("loopwright.dropin.parallel.visible_cores", lambda cores=cores: cores)
        monkeypatch.delenv("MAKEFLAGS", raising=False)
        found.append(scanned(run, "x.c")["x.c"]["functions"])
    assert found[0] == found[1] and {bool(each["regions"]) for each in found[0]} == {True, False}


def test_a_folder_is_scanned_past_a_file_that_does_not_compile(run):  # noqa: F811
    write({"broken.c": "#include <nothing.h>\n"})
    result = run("scan .")
    assert result.status == 0 and "broken.c: untouched: " in result.out
    assert f"{WORK}:3: work\n  line 6: optimised, with threads" in result.out
    assert result.out.endswith("Functions with loops: 1. Optimised: 1. Files: 3. Untouched: 1.\n")
    assert run("scan broken.c").status == 2


@pytest.mark.parametrize("path", ["build/compile_commands.json", "parts.c"])
def test_a_projects_flags_are_used(run, path):  # noqa: F811
    write({"build/gain.h": "#define GAIN 2\n"})
    database(command="loopwright cc /no/such/gcc -Ofast -include gain.h -MD -c ../parts.c -o p.o")
    (file,) = scanned(run, path).values()
    (function,) = file["functions"]
    assert file["fp"] == "fast" and function["line"] == 100
    assert [each["line"] for each in function["regions"]] == [102]
    assert [each["line"] for each in function["blockers"]] == [101]
    assert sorted(each.name for each in Path("build").iterdir())[1:] == ["gain.h"]


def test_work_stops_with_the_budget(run, monkeypatch):  # noqa: F811
    monkeypatch.setattr("loopwright.dropin.planning._BUDGETS", {False: (70_000, 0)})
    loop = "void {}(int n, float *a) {{ for (int i = 0; i < n; i++) a[i] = {}; }}\n"
    write({"x.c": loop.format("light", "a[i] * 2") + loop.format("heavy", "a[i] * a[i] + 1")})
    light, heavy = scanned(run, "x.c")["x.c"]["functions"]
    assert heavy["regions"] and "budget" in light["blockers"][0]["reason"]
    monkeypatch.setenv("LOOPWRIGHT_EFFORT", "9")
    assert all(each["regions"] for each in scanned(run, "x.c")["x.c"]["functions"])


def test_a_function_that_is_called_in_a_loop_comes_first(run, monkeypatch):  # noqa: F811
    monkeypatch.setattr("loopwright.dropin.planning._BUDGETS", {False: (70_000, 0)})
    loop = "void {}(int n, float *a) {{ for (int i = 0; i < n; i++) a[i] = {}; }}\n"
    main = "int main(int n) { once(n, x); while (more()) often(n, x); }"
    functions = loop.format("once", "a[i] * a[i] + 1") + loop.format("often", "a[i] * 2")
    write({"x.c": f"float *x; int more(void);\n{functions}{main}"})
    once, often, _ = scanned(run, "x.c")["x.c"]["functions"]
    assert often["regions"] and not once["regions"]


@pytest.mark.parametrize(("clause", "count"), [("", 1), ("private(t)", 0)])
def test_a_missing_private_is_found_in_a_loop_that_is_too_light(run, monkeypatch, clause, count):  # noqa: F811
    monkeypatch.setenv("CC", "gcc -fopenmp")
    loop = (
        f"#pragma omp parallel for {clause}\nfor (int i = 0; i < 9; i++) {{ t = a[i]; b[i] = t; }}"
    )
    write({"x.c": f"void f(int *a, int *b) {{ int t;\n{loop}\n}}\n"})
    (function,) = scanned(run, "x.c")["x.c"]["functions"]
    assert len(function["races"]) == count
    assert run("scan x.c").out.count("line 3: warning: the original lacks a `private`") == count


def test_the_sizes_set_before_a_nest_show_the_axes_of_its_arrays(run):  # noqa: F811
    Path("halves.c").write_text("""void spread(int n, int m, int parts, float *to, float *from) {
        int width = 2 * m, part = m / parts;
        for (int i = 0; i < n; i++)
            for (int h = 0; h < parts; h++)
                for (int j = 0; j < part; j++) {
                    to[i * width + h * part + j] += from[j];
                    to[i * width + h * part + m + j] += 2 * from[j];
                }
    }""")
    assert re.search(r'line 2: optimised.*\n.*"i\w*": has threads', run("scan halves.c").out)


def test_a_loop_whose_local_array_lives_in_registers_is_left(run):  # noqa: F811
    loop = "for (int i = 0; i < n; i++) { t[1].x = a[i] / 3; a[i] = t[1].x * t[1].x + 1; }"
    write({"x.c": f"void f(int n, float *a) {{ struct {{ float x; }} t[2]; {loop} }}"})
    (function,) = scanned(run, "x.c")["x.c"]["functions"]
    assert not function["regions"] and "`t` out of registers" in function["blockers"][0]["reason"]


@pytest.mark.parametrize("text", ["[", "{}", "[1]", "[]", '[{"file": "a.c"}]'])
def test_a_bad_database_is_bad_input(run, text):  # noqa: F811
    result = run("scan compile.json", compile_json=text)
    assert result.status == 2 and result.err.startswith("compile.json")


def test_opt_takes_a_files_flags_from_its_project(run):  # noqa: F811
    database(arguments=["gcc", "-DGAIN=2", "-c", "../parts.c"])
    assert "is read with its flags" in run("opt parts.c:steps --cores 1").err
    assert run("opt parts.c:steps --cores 1 -p build").status == 0
    assert "`GAIN`" in run("opt parts.c:steps -DOTHER").err
    assert "does not list" in run("opt x.c:f -p build", x_c="").err


def test_opt_takes_a_standard(run):  # noqa: F811
    text = "void f(int n, int *unix) { for (int i = 0; i < n; i++) unix[i] *= 2; }"
    assert run("opt x.c:f", x_c=text).status == 2
    assert run("opt x.c:f -std=c99").status == 0
