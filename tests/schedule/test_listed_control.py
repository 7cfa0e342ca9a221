"""Listings and reports show exits and bounds from data as they were written."""

import re
from dataclasses import replace

import pytest

import loopwright as lw
from loopwright.report.page import page
from loopwright.report.slices import around_witness
from loopwright.schedule.history import story
from tests.schedule.harness import refused, scheduled


def halving(a: lw.i64[:], b: lw.i64[:], n: int):
    for i in range(n):
        while a[i] > 1:
            a[i] //= 2
            b[i] += 1


def rows(first: lw.i64[:], a: lw.f64[:], b: lw.f64[:], n: int):
    for i in range(n):
        for p in range(first[i], first[i + 1]):
            b[i] += a[p]


def search(a: lw.i64[:, :], b: lw.i64[:], n: int):
    for i in range(n):
        for j in range(n):
            if a[i, j] < 0:
                break
            if a[i, j] == 7:
                return
        else:
            b[i] = 1


def settling(a: lw.f64[:], n: int):
    if a[0] > 0:
        while a[0] < 9:
            for i in range(n):
                a[i] *= 2
    elif a[1] > 0:
        raise ValueError("no root")


def code_of(schedule):
    lines = (line.partition("  #")[0] for line in str(schedule).splitlines()[1:])
    return [line[4:] for line in lines if ".shape[" not in line]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (
            halving,
            """
for i in range(n):
    while a[i] > 1:
        a[i] = a[i] // 2
        b[i] += 1""",
        ),
        (
            rows,
            """
for i in range(n):
    for p in range(first[i], first[i + 1]):
        b[i] += a[p]""",
        ),
        (
            search,
            """
for i in range(n):
    for j in range(n):
        if a[i, j] < 0: break
        if a[i, j] == 7: return
    else:
        b[i] = 1""",
        ),
        (
            settling,
            """
if a[0] > 0.0:
    while a[0] < 9.0:
        for i in range(n):
            a[i] *= 2.0
else:
    if a[1] > 0.0: raise ValueError""",
        ),
    ],
)
def test_a_listing_reads_like_the_source(function, expected):
    assert code_of(scheduled(function)) == expected.splitlines()[1:]


@pytest.mark.parametrize(
    ("function", "script"),
    [
        (halving, 'parallelize("i"); cut("while", "2")'),
        (rows, 'split("i", 4); unroll("p", 2)'),
        (search, 'split("j", 4)'),
        (settling, 'split("i", 4)'),
    ],
)
def test_no_flag_shows_in_a_schedule_or_its_report(function, script):
    schedule = scheduled(function, script)
    report = story(schedule)
    # The C may keep a flag.
    html = page([replace(report, output=report.source)])
    assert "<svg" in html
    assert re.findall(r"∞|going|taken|p_start|p_stop", f"{schedule}{html}") == []


def test_a_witness_inside_a_while_loop_is_plotted():
    def shifting(a: lw.f64[:], n: int):
        while a[0] < 9:
            a[0] += 2
            for i in range(1, n):
                a[i] = a[i - 1] / 2

    program = scheduled(shifting)._program
    part, first, second = around_witness(program, refused(shifting, 'reverse("i")').witness)
    assert {first, second} <= part.dots.keys()
    assert (first.column, second.column) == (1, 2)


def test_the_bounds_of_a_loop_make_no_dependences_of_their_own():
    assert {each.array for each in scheduled(rows).dependences()} == {"b"}
