"""Each way through the tests at the top of a block gets a reading of its own.

So a version is proved by itself, and what its guards have tested are plain facts about the sizes.
A test that is not affine, as of a product of sizes, is taken to go either way.
"""

from collections.abc import Callable
from typing import TypeVar

from loopwright.ir.errors import UnprovenSchedule
from loopwright.prover.reading.state import Restart

_T = TypeVar("_T")
_MOST_PATHS = 500


class Choices:
    """It answers as it was told to, and after that with yes."""

    def __init__(self, answers: list[bool]) -> None:
        self.answers, self._asked = list(answers), 0

    def next(self) -> bool:
        self.answers += [True] * (self._asked == len(self.answers))
        self._asked += 1
        return self.answers[self._asked - 1]


def each_path(read: Callable[[Choices], _T]) -> list[_T]:
    answers: list[bool] = []
    found: list[_T] = []
    while len(found) < _MOST_PATHS:
        try:
            found.append(read(choices := Choices(answers)))
        except Restart:
            # What it has learnt may change which questions it asks.
            answers, found = [], []
            continue
        answers = choices.answers
        while answers and not answers[-1]:
            answers.pop()
        if not answers:
            return found
        answers[-1] = False
    raise UnprovenSchedule(f"its tests can go in over {_MOST_PATHS} ways")
