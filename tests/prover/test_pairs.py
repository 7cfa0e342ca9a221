"""Each kind of rewrite is proved, and no spoilt one is."""

from itertools import islice

import pytest

from loopwright.prover import answer as answers
from loopwright.prover.reading.interface import HEADROOM
from loopwright.prover.reading.source import CFunction
from loopwright.prover.sides import read_pair
from tests.prover.corpus import c_file, pairs, replays
from tests.prover.mutants import judged

RIGHT = [each for each in pairs() if each.verdict == "equal"]
WRONG = [each for each in (*pairs(), *pairs(spoilt=True)) if each.verdict != "equal"]
# Running the two costs more than the proof does, so only these are refuted too.
RUN = (
    "a-read-ahead-that-is-never-used-0",
    "a-reduction-clause-under-strict",
    "a-shared-counter-0",
    "four-sums-in-an-array-0",
    "lanes-on-a-recurrence-0",
    "one-team-for-all-steps-0",
    "other-brackets-under-fast",
    "padded-panels-and-a-micro-kernel-1",
    "rows-that-an-assert-keeps-apart-0",
    "variables-at-file-scope-0",
    "versions-by-size-0",
)


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    folder, read = tmp_path_factory.mktemp("pairs"), {}

    def function(text):
        if text not in read:
            (path := folder / f"{len(read)}.c").write_text(c_file(text))
            read[text] = CFunction(str(path), "f")
        return read[text]

    return lambda pair: (function(pair.original), function(pair.rewritten))


@pytest.mark.parametrize("pair", RIGHT, ids=lambda pair: pair.name)
def test_a_right_rewrite_is_proved(pair, functions):
    found = answers.answer(*functions(pair), pair.fp)
    assert found.verdict == "equal", found.message


@pytest.mark.parametrize("pair", WRONG, ids=lambda pair: pair.name)
def test_no_other_is(pair, functions, tmp_path):
    if pair.name not in RUN:
        sides = read_pair(*functions(pair), HEADROOM)
        assert None not in list(answers.started(*sides, pair.fp)[1])
        return
    found = answers.answer(*functions(pair), pair.fp)
    if pair.verdict == "unproven":
        assert found.verdict == "unproven"
    else:
        assert found.verdict == "differs", found.message
        assert ("at once" in found.message) == (pair.verdict == "race")
        assert replays(found.program, tmp_path)


def test_mutants_are_refuted(tmp_path):
    assert [outcome for _, outcome, _, _ in islice(judged(1, tmp_path), 4)] == ["refuted"] * 4
