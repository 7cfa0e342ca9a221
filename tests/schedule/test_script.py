import pytest

import loopwright as lw
from loopwright.schedule.script import MOST_LINES
from tests.schedule import kernels as k
from tests.schedule.harness import accepted, loop_names, scheduled
from tests.schedule.kernels import Vector


def test_results_unpack_and_comments_end_a_line():
    script = """\ufeff# loopwright script 1
        (rows, _), [p, q] = tile(["i", "j"], (2, 3))  # "#" starts a comment\r
        points = permute([p, q], "lambda i, j: (j, i)")
        reorder(
            "k", rows
        )
        parallelize(rows, schedule='dynamic', chunk=2)
        tile(points, [2, 2])
    """
    assert len(accepted(k.matmul, script).log) == 5


def test_a_hash_in_a_string_is_no_comment():
    def twice(a: Vector):
        for i in range(len(a)):
            a[i] += 1.0
        for i in range(len(a)):
            a[i] *= 2.0

    assert len(scheduled(twice, 'fuse("i#0", "i#1")  # done').log) == 1


def test_a_script_applies_whole_or_not_at_all():
    s = scheduled(k.prefix)
    with pytest.raises(lw.IllegalSchedule):
        s.apply('o, i = split("i", 2)\nparallelize(o)')
    assert len(s.log) == 0 and loop_names(s) == ["i"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('split("i", 4', "never closed"),
        ('splat("i", 4)', "did you mean split"),
        ("split(i, 4)", 'did you mean "i"'),
        ('split("i", 2 + 2)', "an argument is"),
        ('split("i", len("four"))', "an argument is"),
        ('s.split("i", 4)', "leave out `s.`"),
        ("steps.txt", "not its file name"),
        ("import os", "expected a step"),
        ('a, b, c = split("i", 4)', "2 result"),
        ('a.b = split("i", 4)', "plain names"),
        ('split("i", size=4)', "unexpected keyword"),
        ('split("i", **{"factor": 4})', "an argument is"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(line, reason):
    with pytest.raises(lw.NotApplicable, match=reason) as caught:
        scheduled(k.matmul, f'reverse("j")\n{line}')
    assert caught.value.place.line == 2


def test_a_script_is_never_executed(tmp_path):
    with pytest.raises(lw.SourceError):
        scheduled(k.matmul, f'split(open({str(tmp_path / "made")!r}, "w"), 4)')
    assert not list(tmp_path.iterdir())


def test_a_newer_format_is_refused():
    with pytest.raises(lw.SourceError, match="format 2"):
        scheduled(k.matmul, '# loopwright script 2\nreverse("j")')


def test_a_final_newline_is_not_a_line():
    scheduled(k.matmul, "#\n" * MOST_LINES)
    with pytest.raises(lw.SourceError, match="at most"):
        scheduled(k.matmul, "#\n" * MOST_LINES + "#")
