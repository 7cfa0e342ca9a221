import copy
import warnings

import numpy as np
import pytest

import loopwright as lw


def exactly(value):
    """What tells values apart that are equal but of other types."""
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list):
        return type(value), [exactly(each) for each in value]
    return type(value), repr(value)


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        result = function(*args)
    except Exception as error:
        result = error
    return exactly(result), exactly(args)


class Trial:
    """A jitted function that is held against the plain one at each call."""

    def __init__(self, function):
        self.plain, self.jitted = function, lw.jit(function)

    def __call__(self, *args):
        with warnings.catch_warnings(action="ignore", category=lw.FallbackWarning):
            assert outcome(self.jitted, args) == outcome(self.plain, args)
        return self

    @property
    def crossings(self):
        return [each for mixture in self.jitted._mixtures for each in mixture.crossings]

    @property
    def compiled(self):
        """How often each nest has run as machine code, by its line within the function."""
        first = self.plain.__code__.co_firstlineno
        found = self.crossings
        return {c.fragment.code.co_firstlineno - first: c.crossed for c in found if c.crossed}


@pytest.fixture
def paced(monkeypatch):
    """Otherwise every nest is compiled, however short."""
    monkeypatch.setenv("LOOPWRIGHT_VERSIONS", "on")


@pytest.fixture
def trial():
    return Trial
