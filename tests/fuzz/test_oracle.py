"""The oracle against textbook verdicts. Steps are applied without the checker."""

from dataclasses import replace

import numpy as np
import pytest

import loopwright as lw
from loopwright.fuzz import oracle
from loopwright.fuzz.symbolic import Run
from loopwright.fuzz.timeline import tree_events
from loopwright.ir.expr import Select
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
