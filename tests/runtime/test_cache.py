import ctypes
import os
import shutil
import subprocess
import sys
import time

import pytest

from loopwright.ir.errors import CompileError
from loopwright.runtime import cache

SOURCE = "int answer(void) { return 42; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def wrapper(tmp_path, monkeypatch, script):
    """Make CC a script that runs `script` and then the real compiler."""
    path = tmp_path / "my cc"
    path.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("cc")} "$@"\n')
    path.chmod(0o755)
    monkeypatch.setenv("CC", f"'{path}' -DOWN=1")


def test_an_entry_is_built_once_for_its_source_flags_and_compiler(tmp_path, monkeypatch):
    first = cache.build(SOURCE, "strict")
    identity = first.stat().st_ino
    assert cache.build(SOURCE, "strict").stat().st_ino == identity
    others = [cache.build(SOURCE, "fma"), cache.build(SOURCE + " ", "strict")]
    others.append(cache.build(SOURCE, "strict", ["-g"]))
    wrapper(tmp_path, monkeypatch, "")
    others.append(cache.build(SOURCE, "strict"))
    assert len({first, *others}) == 5
    assert ctypes.CDLL(cache.build("int own(void) { return OWN; }", "strict")).own() == 1


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:5000], lambda b: b"\0" + b[1:]])
def test_a_damaged_entry_is_rebuilt(damage):
    entry = cache.build(SOURCE, "strict")
    entry.write_bytes(damage(entry.read_bytes()))
    assert ctypes.CDLL(cache.build(SOURCE, "strict")).answer() == 42


BUILDER = f"""
import ctypes
from loopwright.runtime import cache
print(ctypes.CDLL(cache.build({SOURCE!r}, "strict")).answer())
"""


def test_processes_may_race(folder):
    racers = [
        subprocess.Popen([sys.executable, "-c", BUILDER], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert [racer.communicate()[0] for racer in racers] == [b"42\n"] * 3
    assert len(list(folder.iterdir())) == 1


def test_a_killed_build_leaves_no_entry(tmp_path, monkeypatch, folder):
    marker = tmp_path / "killed"
    kill = f'[ -e "{marker}" ] || {{ touch "{marker}"; kill -9 $PPID; }}'
    wrapper(tmp_path, monkeypatch, f'case "$*" in *-shared*) {kill};; esac')
    assert subprocess.run([sys.executable, "-c", BUILDER], capture_output=True).returncode == -9
    assert not list(folder.glob("*.so")) and list(folder.glob("building-*"))
    assert ctypes.CDLL(cache.build(SOURCE, "strict")).answer() == 42
    assert not list(folder.glob("building-*"))


def test_a_missing_compiler_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(CompileError, match=r"(?s)no-such-compiler.*install"):
        cache.build(SOURCE, "strict")


def test_missing_openmp_says_what_to_install(tmp_path, monkeypatch):
    wrapper(tmp_path, monkeypatch, 'case "$*" in *-fopenmp*) exit 1;; esac')
    with pytest.raises(CompileError, match=r"cannot build OpenMP.*libomp"):
        cache.build(SOURCE, "strict")


def test_a_compilers_complaint_is_passed_on(folder):
    with pytest.raises(CompileError, match="no_such_name"):
        cache.build("int f(void) { return no_such_name; }", "strict")
    assert not list(folder.iterdir())


def test_an_unusable_folder_names_the_way_out(folder):
    folder.write_text("a file")
    with pytest.raises(CompileError, match="LOOPWRIGHT_CACHE_DIR"):
        cache.build(SOURCE, "strict")


def aged(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)
    return path


def test_the_entries_used_longest_ago_go_first(folder, monkeypatch):
    used, unused = (aged(cache.build(SOURCE + " " * n, "strict"), 900 - n) for n in range(2))
    (folder / "tuned").mkdir()
    kept = [folder / "mine.so", folder / "tuned" / f"{used.stem}.json"]
    for each in kept:
        each.write_bytes(bytes(100_000))
        aged(each, 9000)
    monkeypatch.setenv("LOOPWRIGHT_CACHE_MB", str(2.5 * used.stat().st_size / 2**20))
    cache.build(SOURCE, "strict")
    new = cache.build(SOURCE, "fma")
    assert all(each.exists() for each in (used, new, *kept)) and not unused.exists()


def test_a_limit_is_a_number(monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_CACHE_MB", "lots")
    with pytest.raises(CompileError, match="LOOPWRIGHT_CACHE_MB is a number"):
        cache.build(SOURCE, "strict")


def test_only_dead_builds_are_swept_away(folder):
    old, starting = folder / "building-old", folder / "building-new"
    for each in (old, starting):
        each.mkdir(parents=True)
    aged(old, 9000)
    with cache._scratch(folder) as running:
        cache.build(SOURCE, "strict")
        assert set(folder.glob("building-*")) == {starting, running}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    wrapper(tmp_path, monkeypatch, "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CC", "'~/my cc'")
    monkeypatch.setenv("LOOPWRIGHT_CACHE_DIR", "~/kernels")
    assert cache.build(SOURCE, "strict").parent == tmp_path / "kernels"
