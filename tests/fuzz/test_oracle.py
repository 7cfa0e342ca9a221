"""The oracle against textbook verdicts. Steps are applied without the checker."""

from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.fuzz import oracle
from loopwright.fuzz.judge import Counts, Judge
from loopwright.fuzz.machine_code import Examples
from loopwright.fuzz.specimen import Broken
from loopwright.fuzz.symbolic import Run
from loopwright.fuzz.timeline import tree_events
from loopwright.ir import control
from loopwright.ir.expr import Select, logical_and
from loopwright.schedule.script import parse_script, run_script
from loopwright.schedule.state import propose


@lw.kernel
def diagonal(a: lw.f64[:, :], n: int):
    for i in range(1, n):
        for j in range(n):
            a[i, j] = a[i - 1, j + 1]


@lw.kernel
def real_sum(s: lw.f64[:], a: lw.f64[:], n: int):
    for i in range(n):
        s[0] += a[i]


@lw.kernel
def mixed_updates(s: lw.i64[:], a: lw.i64[:], n: int):
    for i in range(n):
        s[0] += a[i]
        s[0] *= a[i]


@lw.kernel
def histogram(h: lw.i64[:], last: lw.i64[:], keys: lw.i64[:], n: int):
    for i in range(n):
        h[keys[i]] += 1
    for k in range(n):
        last[keys[k]] = k


@lw.kernel
def last_positive(out: lw.f64[:], a: lw.f64[:], n: int):
    for i in range(n):
        if a[i] > 0:
            out[0] = a[i]


@lw.kernel
def temporary(a: lw.f64[:, :], n: int):
    for i in range(n):
        for j in range(n):
            t = a[i, j] * 2
            a[i, j] = t * t


@lw.kernel
def stale(a: lw.f64[:], n: int):
    t = np.empty(n)
    for i in range(n):
        t[i] = a[i] / 3
    for j in range(n):
        a[j] = t[n - 1 - j]


def blindly(kernel, line, fp):
    state = lw.Schedule(kernel, fp=fp)._state
    proposed = []
    list(run_script(parse_script(line), lambda call: proposed.append(propose(state, call)[1])))
    return state.proven.program, proposed[0].program


def run(program, fp="strict", sizes=None):
    sizes = sizes or {size.name: 8 if size.name == "n" else 10 for size in program.sizes}
    return Run(program, tree_events(program, sizes), sizes, fp)


@pytest.mark.parametrize(
    ("kernel", "line", "fp", "flaw"),
    [
        (diagonal, 'reorder("j", "i")', "strict", "another value"),
        (diagonal, 'parallelize("i")', "strict", "race"),
        (diagonal, 'vectorize("j")', "strict", None),
        (diagonal, 'skew("j", "i")', "strict", None),
        (real_sum, 'reverse("i")', "strict", "another value"),
        (real_sum, 'parallelize("i")', "fma", "race"),
        (real_sum, 'reverse("i")', "fast", None),
        (real_sum, 'parallelize("i")', "fast", None),
        (real_sum, 'cache_reduction("i", "s")', "fast", None),
        (mixed_updates, 'reverse("i")', "strict", "another value"),
        (mixed_updates, 'parallelize("i")', "strict", "race"),
        (histogram, 'reverse("i")', "strict", None),
        (histogram, 'reverse("k")', "strict", "another value"),
        (last_positive, 'reverse("i")', "strict", "another value"),
        (temporary, 'reorder("j", "i")', "strict", None),
        (temporary, 'parallelize("i")', "strict", None),
        (stale, 'inline("t")', "strict", "another value"),
        (stale, 'var_split("t", 0, 3)', "strict", None),
    ],
)
def test_textbook_verdicts(kernel, line, fp, flaw):
    before, after = (run(program, fp) for program in blindly(kernel, line, fp))
    found = oracle.departure(before, after)
    assert found is None if flaw is None else flaw in found
    assert flaw is None or oracle.is_harmful(before, after)


def test_a_moved_temporary_does_no_harm():
    assert not oracle.is_harmful(*map(run, blindly(temporary, 'reorder("j", "i")', "strict")))


def test_a_true_witness_replays_and_doctored_ones_do_not():
    with pytest.raises(lw.IllegalSchedule) as caught:
        lw.Schedule(diagonal).reorder("j", "i")
    witness = caught.value.witness
    programs = blindly(diagonal, 'reorder("j", "i")', "strict")
    before, after = (run(program, sizes=witness.params) for program in programs)
    assert oracle.falsehood(witness, before, after) is None
    assert "keeps the order" in oracle.falsehood(witness, before, before)
    assert "kind" in oracle.falsehood(replace(witness, kind="anti"), before, after)
    assert "no instance" in oracle.falsehood(replace(witness, index=(0, 0)), before, after)
    swapped = replace(witness, source=witness.sink, sink=witness.source, kind="anti")
    assert "runs first" in oracle.falsehood(swapped, before, after)


def test_a_value_that_is_stored_back_is_a_departure():
    program = lw.Schedule(last_positive)._program
    (store,) = program.statements
    eager = replace(store, guard=None, value=Select(store.guard, store.value, store.target))
    eager_program = replace(program, statements=(eager,))
    sizes = {size.name: 1 for size in program.sizes}
    flaws = {
        oracle.departure(
            *(
                Run(each, tree_events(each, sizes), sizes, "strict", seed=seed)
                for each in (program, eager_program)
            )
        )
        for seed in range(12)
    }
    assert flaws == {None, "it stores to out[0], which the source leaves alone"}


@lw.kernel
def search(a: lw.i64[:], b: lw.i64[:], n: int):
    for i in range(n):
        b[i] += 1
        if a[i] < 0:
            break
        a[i] += 1


@lw.kernel
def rows(first: lw.i64[:], a: lw.i64[:], n: int):
    for i in range(n):
        for p in range(first[i], first[i + 1]):
            a[p] = 2 * a[p] + i


@pytest.mark.parametrize(
    ("kernel", "line"),
    [
        (search, 'reverse("i")'),
        (search, 'parallelize("i")'),
        (search, 'fission("i", after="S0")'),
        (rows, 'reverse("i")'),
        (rows, 'parallelize("i")'),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_an_instance_past_an_exit_or_in_an_overlapping_row_shows(kernel, line, seed):
    with pytest.raises(Broken):
        Judge(kernel, "strict", seed, Counts()).require_same_result(
            blindly(kernel, line, "strict")[1]
        )


def test_samples_take_an_exit_early_late_and_never():
    taken = set()
    for seed in range(3):
        for sample in Judge(search, "strict", seed, Counts()).samples:
            stores = [event for event, _ in sample.source.computed]
            exits = [
                e.values["i"]
                for e in stores
                if e.values.get("i") is not None and e.statement.label[0] == "T"
            ]
            taken |= {min(at, 2) for at in exits} or {None}
    assert taken == {0, 1, 2, None}


def test_a_loop_that_is_left_with_no_end_shows_in_the_interpreter(monkeypatch):
    monkeypatch.setattr("loopwright.fuzz.machine_code._DETOURS", 1)
    judge = Judge(rows, "strict", 0, Counts())
    *others, store = judge.source.statements
    start, stop = control.tests_in(store.guard)
    # The same test of the end, in a form that ends no loop.
    idle = replace(store, guard=logical_and(start, Select(stop, stop, stop)))
    endless = replace(judge.source, statements=(*others, idle))
    judge.require_same_result(endless)
    with pytest.raises(Broken, match="did not end"):
        Examples(judge, is_generated=False).require_same_end(endless, every=True)


def test_a_read_past_a_sentinel_shows(tmp_path):
    (tmp_path / "k.c").write_text(
        "void f(int n, int *a, int *b) {"
        " for (int i = 0; i < n; i++) { if (!a[i]) break; b[i] = 1; } }"
    )
    judge = Judge(lw.from_c(tmp_path / "k.c", function="f"), "strict", 0, Counts())
    setter, leave, store = judge.source.statements
    going, ends = control.tests_in(leave.guard)
    eager = replace(leave, guard=logical_and(ends, going))
    with pytest.raises(Broken, match=r"it touches a\[\d\], which the source does not"):
        judge.require_same_result(replace(judge.source, statements=(setter, eager, store)))
