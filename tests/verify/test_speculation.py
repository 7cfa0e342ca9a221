"""What runs where the source ran nothing must stay in bounds, never trap, and feed nothing."""

import numpy as np
import pytest

import loopwright as lw
from tests.schedule.harness import accepted, refused
from tests.schedule.kernels import Matrix, Vector

TILED = 'split("j", 4); reorder("i", "j_inner"); cache("i", "y")'
PAD = 'pad("i", ["j_inner"])'


def c_schedule(folder, text):
    (path := folder / "f.c").write_text(text)
    return lw.Schedule(lw.from_c(path, function="f"))


def test_spare_instances_may_not_leave_an_argument():
    def sums(y: Vector, a: Matrix):
        for j in range(a.shape[1]):
            for i in range(len(a)):
                y[j] += a[i, j]

    accepted(sums, f'{TILED}; cache("i", "a"); {PAD}')
    refused(sums, f"{TILED}; {PAD}", lw.UnprovenSchedule, "out of bounds")


def test_a_guarded_statement_has_no_spare_instances():
    def sums(out: Vector, a: Matrix):
        y = np.zeros(a.shape[1])
        for j in range(a.shape[1]):
            for i in range(len(a)):
                if a[i, j] > 0:
                    y[j] += a[i, j]
        out[:] = y

    refused(sums, f'{TILED}; cache("i", "a"); {PAD}', lw.UnprovenSchedule)


def test_spare_instances_may_not_overwrite_what_is_read_later():
    def heads(y: Vector, x: float):
        t = np.ones(4)
        for i in range(2):
            for j in range(min(len(y), 4)):
                t[j] = x + i
        y[0] = t[3]

    refused(heads, 'pad("i", ["j"])', (lw.IllegalSchedule, lw.UnprovenSchedule))


@pytest.mark.parametrize(("element", "traps"), [("double", False), ("int", True)])
def test_spare_instances_may_not_divide_integers_in_c(tmp_path, element, traps):
    schedule = c_schedule(
        tmp_path,
        f"""void f(int n, int m, {element} y[m], {element} a[n][m]) {{
          for (int j = 0; j < m; j++) for (int i = 0; i < n; i++) y[j] += 60 / a[i][j];
        }}""",
    )
    schedule.apply(f'{TILED}; cache("i", "a")')
    if traps:
        with pytest.raises(lw.UnprovenSchedule):
            schedule.apply(PAD)
    else:
        schedule.apply(PAD)


def test_the_declared_length_of_a_c_argument_vouches_for_no_cell(tmp_path):
    schedule = c_schedule(
        tmp_path,
        """void f(int n, double b[n], double a[n]) {
          for (int i = 0; i < n; i++) if (b[i] > 0) b[i] = a[i];
        }""",
    )
    with pytest.raises(lw.UnprovenSchedule, match="out of bounds"):
        schedule.cache("i", "a")
