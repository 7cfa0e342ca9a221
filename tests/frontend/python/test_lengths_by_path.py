"""Arrays whose lengths differ from one path to another."""

import numpy as np
import pytest

import loopwright as lw
from loopwright.ir.expr import Access, Select, walk


def empty_or_selected(x, y):
    if y[0] > 0:
        return np.zeros(0)
    return x[x > 0]


def empty_or_whole(x, y):
    if y[0] > 0:
        return np.zeros(0)
    return x * 2


def copy_or_selected(x, y):
    if len(y) > 4:
        return y.copy()
    if len(x) == 0:
        return x.copy()
    return x[x > 0]


def filtered_or_not(x, y):
    if y[0] > 0:
        x = x[x > 0]
    return x.sum() + len(x)


def stored_through(x, y):
    z = y if y[0] > 0 else x
    z += 1
    x[:1] = 7
    return z


def last_of_either(x, y):
    z = x[x > 0] if y[0] > 0 else y[y < 0]
    return z[-1]


def by_turns(x, y):
    total = 0.0
    for i in range(len(y)):
        if y[i] > 0:
            z = x[:i]
        elif y[i] < -1:
            z = y[y < y[i]]
        else:
            z = y
        for value in z:
            total = total / 2 + value
    return total


def from_a_tuple(x, y):
    z = (x, y, x[1:])[int(abs(y[0])) % 3]
    return z * len(z)


def tables(x, y):
    table = np.outer(x, y) if y[0] > 0 else np.outer(y, y[1:])
    return table.sum(axis=0)


def added_to_another(x, y):
    return (x[x > 0] if y[0] > 0 else y) + y


def left_by_a_loop(x, y):
    for i in range(len(y)):
        z = x if y[i] > 0 else y[i:]
    return z * 2


def found_by_a_loop(x, y):
    for value in y:
        if value > 1:
            z = y
            break
    else:
        z = x
    return z * 2


def outcome(function, x, y):
    x, y = x.copy(), y.copy()
    try:
        result = function(x, y)
    except (IndexError, ValueError) as error:
        return type(error)
    return np.array(result).tolist(), x.tolist(), y.tolist(), np.shares_memory(result, y)


@pytest.mark.parametrize(
    "function",
    [
        *(empty_or_selected, empty_or_whole, copy_or_selected, filtered_or_not, stored_through),
        *(last_of_either, by_turns, from_a_tuple, tables, added_to_another),
        *(left_by_a_loop, found_by_a_loop),
    ],
)
def test_each_path_gives_its_own_array(function):
    fast, random = lw.jit(function, fallback=False), np.random.default_rng(0)
    for lengths in [(9, 4), (3, 6), (4, 4), (1, 3)] * 6:
        x, y = (random.integers(-3, 3, each).astype(float) for each in lengths)
        assert outcome(fast, x, y) == outcome(function, x, y)


@pytest.mark.parametrize("function", [filtered_or_not, found_by_a_loop])
def test_no_arm_may_be_read_ahead_beyond_its_end(function):
    program = lw.jit(function).schedule(np.ones(9), np.ones(4))._program
    choices = [e for s in program.statements for e in walk(s.value) if isinstance(e, Select)]
    arms = [e for each in choices for e in (each.then, each.otherwise) if isinstance(e, Access)]
    cells = [each for each in arms if each.array in ("x", "y")]
    assert cells
    assert not any(each.is_static for each in cells)
