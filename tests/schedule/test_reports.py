import pytest

from loopwright.poly.budget import per_question
from tests.schedule import kernels as k
from tests.schedule.harness import assert_same_values, scheduled


def test_a_listing_shows_steps_and_needs_no_guard_for_them():
    assert str(scheduled(k.stepped, 'parallelize("j")')).splitlines() == [
        "def stepped(a):",
        "    n = a.shape[0]",
        "    m = a.shape[1]",
        '    for i in range(n - 1, 1, -2):  # "i"',
        '        for j in range(1, m, 3):  # "j", parallel',
        "            a[i - 2, j] = a[i, j] * 2 + j  # S0",
    ]


@pytest.mark.parametrize(
    ("kernel", "script"),
    [
        (k.stepped, 'tile(["i", "j"], [4, 4])'),
        (k.stepped, 'skew("j", "i"); reverse("j")'),
        (k.seidel, 'skew("j", "i", 2); reorder("j", "i")'),
        (k.suffix, 'split("i", 3); separate_tail()'),
        (k.solve, 'cut("j", 2); shift("i", -3)'),
        (k.jacobi, 'shift("j", 1); fuse("i", "j")'),
        (k.triangle, 'tile(["i", "j"], [2, 3])'),
        (k.never, ""),
    ],
)
def test_a_listing_without_locals_runs_as_python(kernel, script):
    namespace = {}
    exec(str(scheduled(kernel, script)), namespace)
    assert_same_values(kernel, namespace[kernel.__name__])


def test_dependences_have_kinds_distances_and_carriers():
    assert sorted(map(str, scheduled(k.seidel).dependences())) == [
        'flow on a: S0 -> S0 at distance (i: 0, j: 1), carried by "j"',
        'flow on a: S0 -> S0 at distance (i: 1, j: -1), carried by "i"',
    ]


def test_parallelism_says_why_not():
    reasons = scheduled(k.matmul).parallelism()
    assert (reasons["i"], reasons["j"]) == (None, None) and 'fp="fast"' in reasons["k"]
    assert "depending on the data" in scheduled(k.scatter).parallelism()["i"]


def test_a_nest_is_listed_without_bounds_if_they_are_too_dear():
    schedule = scheduled(k.matmul, 'o, _ = split("i", 37); parallelize(o)')
    with per_question(1):
        text = str(schedule)
    assert 'for i_outer in ...:  # "i_outer", parallel' in text
    assert "at [i // 37, i % 37, j, k]" in text


def test_a_listing_defines_just_the_sizes_that_it_mentions():
    def flat(a: k.Vector, y: k.Matrix, n: int, m: int):
        for i in range(n):
            for j in range(m):
                a[i * m + j] = y[0, -1]

    defined = [line.strip() for line in str(scheduled(flat)).splitlines() if "#" not in line]
    assert defined[1:] == ["y_1 = y.shape[1]"]
