"""The watched memory, and the oracle for stores that is built on it."""

import numpy as np
import pytest

from loopwright.fuzz.pages import PAGE, MemoryLayout, WatchedArrays, extra_store
from loopwright.fuzz.stores import Stores
from loopwright.testing.inputs import Inputs

REAL = np.dtype(np.float64)


def watched(stride, cell=0):
    placements = {"a": MemoryLayout(REAL, (6,), (stride,)).after(0, cell)}
    return placements, WatchedArrays(placements, {"a": np.arange(6.0)})


@pytest.mark.parametrize("stride", [PAGE, -PAGE])
def test_a_store_of_the_same_value_is_seen_and_a_read_is_not(stride):
    placements, memory = watched(stride)
    a = memory.arrays["a"]
    assert a.sum() == 15 and not memory.written()
    a[4] = a[4]
    flaw = extra_store(placements, frozenset(), memory.written())
    assert flaw == "it stores to a[4], which the source leaves alone"
    assert extra_store(placements, memory.written(), memory.written()) is None
    assert a.tolist() == [0, 1, 2, 3, 4, 5]


def test_a_page_starts_at_the_chosen_cell():
    placements, memory = watched(8, cell=2)
    memory.arrays["a"][5] = 9
    assert "from a[2] to a[5]" in extra_store(placements, frozenset(), memory.written())


def test_a_change_in_a_gap_is_seen():
    placements, memory = watched(16)
    memory.arrays["a"][:] = -1
    assert not memory.changed_between()
    memory.memory[placements["a"].offset + 8] = 1
    assert memory.changed_between()


def clamp(a):
    for i in np.flatnonzero(a > 5):
        a[i] = 5


@pytest.mark.parametrize(
    ("cells", "flaw"),
    [(slice(2, 4), None), (slice(1, 4), "from a[0] to a[1]"), (slice(2, 5), "to a[4],")],
)
def test_stores_just_outside_those_of_the_source_are_seen(cells, flaw):
    def eager(a):
        a[cells] = np.minimum(a[cells], 5)

    data = np.array([1.0, 2, 7, 8, 3])
    found = Stores(clamp, Inputs({"a": data}, {"a": data})).exceeded_by(eager, {})
    assert found is None if flaw is None else flaw in found
