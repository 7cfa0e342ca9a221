"""A warm call skips what it has read of modules, yet sees each change to them."""

import builtins
import functools
import gc
import math
import types
import weakref

import numpy as np
import pytest

import loopwright as lw

OFFSET, PAIR, TABLE = 3, (np.ones(2), 0.5), np.arange(4.0)
library = types.ModuleType("library")


def _plain(x):
    return x * PAIR[1]


@lw.njit
def _decorated(x):
    return _plain(x) + math.sqrt(abs(x)) + PAIR[0][1]


def _other(x):
    return x - 100.0


def _caller(x):
    return _decorated(x) + library.helper(x) + TABLE[-1] + OFFSET


def _wrapped():
    return functools.wraps(_decorated)(lambda x: x + 7.0)


def _code(patch):
    patch.setattr(_plain, "__code__", _other.__code__)


CHANGES = {
    "integer": lambda patch: patch.setitem(globals(), "OFFSET", 4),
    "array": lambda patch: patch.setitem(globals(), "TABLE", np.full(9, 8.0)),
    "tuple": lambda patch: patch.setitem(globals(), "PAIR", (np.arange(5.0) * 3, 2.5)),
    "helper": lambda patch: patch.setitem(globals(), "_decorated", lw.njit(_other)),
    "wrapped helper": lambda patch: patch.setitem(globals(), "_decorated", _wrapped()),
    "helper's helper": lambda patch: patch.setitem(globals(), "_plain", _other),
    "code": _code,
    "module's helper": lambda patch: patch.setattr(library, "helper", _other),
    "library": lambda patch: patch.setattr(math, "sqrt", math.exp),
    "shadowed built-in": lambda patch: patch.setitem(globals(), "abs", np.square),
}


def _warm(jitted):
    """More calls than pass between two attempts to remember."""
    (result,) = {jitted(2.0) for _ in range(40)}
    return result


@pytest.fixture
def warm(monkeypatch):
    monkeypatch.setattr(library, "helper", _plain, raising=False)
    jitted = lw.jit(_caller, fallback=False)
    _warm(jitted)
    return jitted


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen_and_so_is_its_undoing(warm, change):
    before = _caller(2.0)
    with pytest.MonkeyPatch.context() as patch:
        CHANGES[change](patch)
        assert warm(2.0) == _caller(2.0) != before
        assert _warm(warm) == _caller(2.0)
    assert _warm(warm) == before


def test_a_change_to_the_built_in_names_is_seen(monkeypatch):
    monkeypatch.setattr(builtins, "everywhere", 1.5, raising=False)
    jitted = lw.jit(lambda x: x + everywhere)  # noqa: F821
    assert _warm(jitted) == 3.5
    builtins.everywhere = 2.5
    assert jitted(2.0) == 4.5


def test_an_array_that_changes_in_place_is_seen(warm, monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", np.arange(4.0))
    before = _warm(warm)
    TABLE.resize(6, refcheck=False)
    assert warm(2.0) == _caller(2.0) != before


def test_what_is_remembered_is_not_kept_alive(warm, monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", np.arange(4.0))
    _warm(warm)
    table = weakref.ref(TABLE)
    globals()["TABLE"] = np.ones(1)
    gc.collect()
    assert table() is None and warm(2.0) == _caller(2.0)
