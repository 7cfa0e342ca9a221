"""The manual: its examples run, its links lead somewhere, and its limits are those of the code.

On the pages in RUN, a block whose first line is a comment with a file's name is saved as that
file, and run if it is Python. `pycon` blocks are doctests, and `console` blocks are commands with
their output. In both, `...` matches anything.
"""

import doctest
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import loopwright as lw

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
RUN = [
    "README.md",
    "docs/tutorial.md",
    "docs/api.md",
    "docs/numba.md",
    "docs/build.md",
    "docs/floating-point.md",
    "docs/prove.md",
]
RUN += ["docs/proved-output.md", "docs/fallback.md"]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


class Checker(doctest.OutputChecker):
    def check_output(self, want, got, optionflags=0):
        return super().check_output(want, got.replace(f"{Path.cwd()}/", ""), doctest.ELLIPSIS)


def run_commands(text):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, expected in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", text):
        done = subprocess.run(
            command, shell=True, capture_output=True, text=True, env={**os.environ, "PATH": path}
        )
        printed = done.stdout + done.stderr
        assert Checker().check_output(expected, printed), printed
        assert done.returncode == (": illegal: " in expected or expected.startswith("differs:")), (
            command
        )


@pytest.mark.parametrize("page", RUN)
def test_the_examples_do_what_the_page_says(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv("LOOPWRIGHT_NUMBA")
    names = {}
    for language, text in BLOCK.findall((ROOT / page).read_text()):
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, page, page, 0)
            runner = doctest.DocTestRunner(Checker(), verbose=False)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
        elif language == "console":
            run_commands(text)
        elif language in ("python", "c"):
            file = Path(re.match(r"(?:#|/\*) (\w+\.\w+)\b", text)[1])
            file.write_text(text)
            if file.suffix == ".py":
                runpy.run_path(str(file))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    """Each one's file and anchor."""
    prose = re.sub(r"`.*?`", "code", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / file).resolve() if file else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert not [file.name for file, _ in links(page) if not file.exists()]
    assert not [anchor for file, anchor in links(page) if anchor and anchor not in anchors(file)]


def test_the_readme_lists_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {file for file, _ in links(readme)} == {readme}


def python_kernel(*lines, before="", length=0):
    head = "import numpy as np, loopwright as lw\n@lw.kernel\ndef f(a: lw.f64[:], n: int):\n"
    text = before + head + "".join(f"    {line}\n" for line in lines)
    Path("k.py").write_text(f"{text}#".ljust(length - 1) + "\n")
    return runpy.run_path(str(Path("k.py").absolute()))["f"]


def c_kernel(body, length=0):
    text = f"void f(int n, double *a) {{\n#pragma scop\n{body}\n#pragma endscop\n}}\n"
    Path("k.c").write_text(text.ljust(length))
    return lw.from_c("k.c")


def scheduled(script, local=1):
    lines = f"t = np.zeros({local}, lw.u8)", "for i in range(n):", "    a[i] += t[0]"
    lw.Schedule(python_kernel(*lines)).apply(script)


def nested_calls(depth):
    callers = "".join(f"def h{k}(x): return h{k - 1}(x)\n" for k in range(2, depth + 1))
    return python_kernel(f"a[0] = h{depth}(a[1])", before=f"def h1(x): return x\n{callers}")


def nested_loops(depth):
    """In two functions, since CPython allows only 20 in one."""

    def nest(count, body):
        return [*(f"{' ' * k}for i{k} in range(n):" for k in range(count)), " " * count + body]

    helper = "def inner(a, n):\n" + "".join(f" {line}\n" for line in nest(16, "a[0] += 1"))
    return python_kernel(*nest(depth - 16, "inner(a, n)"), before=helper)


# For each row of docs/limits.md, what builds an input of a given size.
BUILDERS = {
    "Characters in a Python file": lambda n: python_kernel("a[0] = 1", length=n),
    "Assignments": lambda n: python_kernel(f"for k in {(0,) * n}:", "    a[0] = k"),
    "Nested loops in Python": nested_loops,
    "Nested calls": nested_calls,
    "Operators in one chain": lambda n: python_kernel("a[0] = a[1]" + " + a[1]" * n),
    "Bytes in a C file": lambda n: c_kernel("a[0] = 1;", length=n),
    "Statements in a region": lambda n: c_kernel(";\n" * n),
    "Nested loops in C": lambda n: c_kernel("for (int i = 0; i < n; i++) " * n + "a[0]++;"),
    "Lines of a script": lambda n: scheduled("\n".join("#" * n)),
    "Statements after unrolling": lambda n: scheduled(f'unroll("i", {n})'),
    "An integer argument of a step": lambda n: scheduled(f'split("i", {n})'),
    "Characters in a formula": lambda n: scheduled(f'cut("i", "{"1".ljust(n)}")'),
    "Bytes of a local on the stack": lambda n: scheduled('set_mem_type("t", "stack")', local=n),
}
# An input at these limits is slow to read, so the refusal has to name the number instead.
SLOW = {"Assignments", "Statements after unrolling"}
LIMITS = re.findall(r"(?m)^\| ([^|,]+).* \| ([\d,]+) \|$", (ROOT / "docs/limits.md").read_text())


def test_every_limit_is_stated():
    assert [name for name, _ in LIMITS] == list(BUILDERS)


@pytest.mark.parametrize(("name", "stated"), LIMITS)
@pytest.mark.slow
def test_input_is_refused_just_past_the_stated_limit(name, stated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limit = int(stated.replace(",", ""))
    with pytest.raises((lw.SourceError, lw.NotApplicable)) as refusal:
        BUILDERS[name](limit + 1)
    if name in SLOW:
        assert f" {limit} " in refusal.value.message
    else:
        BUILDERS[name](limit)
