"""What goes wrong in Loopwright, or around it, is never given as a verdict."""

import os
import subprocess
import sys

import pytest

KERNEL = """\
import loopwright as lw

@lw.kernel
def f(a: lw.f64[:]):
    for i in range(len(a)):
        a[i] += 1
"""


def raising(kind):
    def fail(*args, **kwargs):
        raise kind("planted")

    return fail


@pytest.mark.parametrize("kind", [AssertionError, EOFError, MemoryError])
@pytest.mark.parametrize(
    "line",
    ["opt k.py", "check k.py steps --json", "show k.py", "test k.py", "bench k.py", "fuzz k.py"],
)
def test_an_internal_error_exits_with_70(run, monkeypatch, line, kind):
    monkeypatch.setattr("loopwright.cli.files.file_kernels", raising(kind))
    result = run(line, k_py=KERNEL, steps="")
    assert (result.status, result.out) == (70, "")
    assert "planted" in result.err and "internal error" in result.err


def test_a_crash_in_the_checker_is_no_verdict_on_the_step(run, monkeypatch):
    monkeypatch.setattr("loopwright.schedule.schedule.Schedule._call", raising(KeyError))
    result = run("check k.py steps --json", k_py=KERNEL, steps='reverse("i")')
    assert (result.status, result.out) == (70, "")


def test_a_crash_in_the_translator_is_not_blamed_on_the_file(run, monkeypatch):
    assert run("show k.py", k_py="import loopwright as lw\nlw.kernel(5)").status == 2
    monkeypatch.setattr("loopwright.ir.statement.Statement.__init__", raising(KeyError))
    assert run("show k.py", k_py=KERNEL).status == 70


def test_a_broken_installation_exits_with_70():
    code = "import sys; sys.modules['numpy'] = None; from loopwright.cli import main; main(['-h'])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 70


def test_a_closed_pipe_is_not_an_illegal_step(tmp_path):
    (tmp_path / "k.py").write_text(KERNEL)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "loopwright", "show", tmp_path / "k.py"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
