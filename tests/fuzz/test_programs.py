"""Whole programs, through `lw.jit` and `opt`."""

from collections import Counter
from itertools import combinations
from random import Random

import numpy as np
import pytest

import loopwright as lw
from loopwright.frontend.python import owners
from loopwright.fuzz.dialects import DIALECTS, PROGRAM_BANNER
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.pages import WatchedArrays
from loopwright.fuzz.programs import idioms, trial
from loopwright.fuzz.programs.calls import random_calls
from loopwright.fuzz.programs.draw import FAMILIES, mode_of, random_program
from loopwright.fuzz.programs.writer import Writer
from loopwright.fuzz.specimen import Broken, Case, Specimen
from loopwright.lower import passes
from loopwright.lower.job import Destination
from tests.fuzz.test_found import InProcess

HEAD = f"""\
# {PROGRAM_BANNER}
import numpy as np
import loopwright as lw
def f(
    a: lw.f64[:],
    b: lw.f64[:],
    n: int,
    m: int,
):
"""


def drawn(family, seed):
    return random_program(Dice(Random(seed)), family)


def tried(specimen, folder):
    events = Counter()
    trial.try_program(Case(specimen, mode_of(specimen)), InProcess(folder), events)
    return events


@pytest.mark.parametrize("family", [each for each in FAMILIES if "long" not in each], ids=" ".join)
def test_a_program_of_each_family_keeps_its_meaning(family, tmp_path):
    events = tried(drawn(family, 1), tmp_path)
    assert sum(count for event, count in events.items() if "calls of" in event) >= 3


@pytest.mark.parametrize(
    ("body", "stand_in", "promise"),
    [
        ("a[a > 1] = 1", lambda a, *_: np.copyto(a, np.minimum(a, 1)), "stores"),
        ("return a[1:]", lambda a, *_: a[1:].copy(), "result"),
        ("a[0] = 7", lambda a, *_: a.__setitem__(0, 8), "result"),
        ("a[1000] = 1", lambda *_: None, "raises"),
        ("pass", lambda a, *_: a[1000], "runs"),
    ],
)
def test_a_wrong_version_breaks_its_promise(body, stand_in, promise, tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "jit", lambda function, **_: stand_in)
    with pytest.raises(Broken) as caught:
        tried(Specimen("python", f"{HEAD}    {body}\n"), tmp_path)
    assert caught.value.promise == promise


@pytest.mark.parametrize(
    ("family", "wanted"),
    [
        (("python", "long"), ["np.roll", "[:, -1] =", "% 7 ==", "x139 =", "2:, 1:-1] +", "i12"]),
        (("python", "numpy"), ["return A", "[index]", "nextafter", "copyto", "out=", "samples"]),
        (("python", "irregular"), ["while not", "break", "continue", "return\n", "[first[i]:"]),
        (("python", "irregular"), ["range(first[i], first[i + 1])", "] + 1):", "u, v = v, u"]),
        (("python", "mixed"), [".sort()", "shuffle", "COUNT += 1", "as error", "raise Index"]),
        (("c", "irregular"), ["do {", "switch", "goto", "++ = ", "held", "int n, m;", "nudge_"]),
        (("c", "long"), ["% 7 ==", "t4[i][j] =", "i28", "for (int t"]),
        (("c", "guarded"), ["->v = 1", "].v", "] = 1;"]),
        (("c", "openmp"), [" private(t)", "firstprivate", "lastprivate", "collapse", "linear"]),
        (("c", "openmp"), ["reduction(max", "omp simd", "omp for", "atomic", "for (i = 0"]),
        (("c", "openmp"), ["omp parallel f", "copyprivate", "master", "nowait", "section", "part"]),
    ],
)
def test_programs_cover_the_constructs(family, wanted):
    text = "".join(drawn(family, seed).source for seed in range(150))
    assert [each for each in wanted if each not in text] == []


def test_arguments_overlap_in_that_layout_alone_and_have_strides_of_every_kind():
    specimen, overlapping, steps = Specimen("python", HEAD), set(), set()
    for seed in range(12):
        for call in random_calls(Dice(Random(seed)), specimen):
            arrays = WatchedArrays(call.placements, call.values).arrays.values()
            steps |= {array.strides[0] // 8 for array in arrays}
            if any(np.shares_memory(*pair) for pair in combinations(arrays, 2)):
                overlapping.add(call.layout)
    assert overlapping == {"overlapping"}
    assert steps >= {1, 2, -1, -3}


@pytest.mark.parametrize(
    ("idiom", "language", "name"),
    [
        (idioms._escape, "python", "run_in_lockstep"),
        (idioms._switch, "python", "unswitch_cases"),
        (idioms._fixed_test, "python", "unswitch_tests"),
        (idioms._fixed_test, "c", "hoist_invariants"),
        (idioms._recurrence, "python", "pass_cells_on"),
        (idioms._choice, "c", "pick_without_branches"),
        (idioms._filled, "python", "flatten_fills"),
        (idioms._running, "python", "hold_cells"),
        (idioms._eliminated, "python", "hold_cells"),
        (idioms._binned, "python", "choose_conversions"),
        (idioms._smoothed, "python", "join_late_operands_last"),
        (idioms._cheapest, "python", "join_late_operands_last"),
        (idioms._tallies, "python", "reduce_in_strips"),
        (idioms._shifted, "python", "narrow_counters"),
        (idioms._counted, "python", "speculate"),
    ],
)
def test_each_idiom_reaches_its_pass(idiom, language, name, tmp_path, monkeypatch):
    wanted, changes = getattr(passes, name), []

    def watched(code, job):
        made = wanted(code, job)
        changes.append(made != code)
        return made

    monkeypatch.setattr(passes, "PASSES", [watched if e is wanted else e for e in passes.PASSES])
    for seed in range(20):
        writer = Writer(Dice(Random(seed)), DIALECTS[language])
        schedule = lw.optimize(writer.specimen(idiom(writer)).load(tmp_path))
        passes.lower(schedule._program, Destination(hosted=language == "python"), "fma")
        if any(changes):
            return
    pytest.fail("the pass changes none of them")


def test_a_false_claim_that_stores_are_apart_is_seen(tmp_path, monkeypatch):
    body = "for i in lw.prange(n):\n        a[order[i]] = a[order[i]] / 2 + i"
    source = HEAD.replace("b: lw.f64", "order: lw.i64") + f"    {body}\n"
    monkeypatch.setattr(owners, "never_repeats", lambda indices: True)
    with pytest.raises(Broken) as caught:
        tried(Specimen("python", source), tmp_path)
    assert caught.value.promise == "apart"
