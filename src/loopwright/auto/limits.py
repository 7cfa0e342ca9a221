"""A few limits on amounts of work, such that the points which pass any of them gain the most."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np

from loopwright.auto.samples import Mask, Samples
from loopwright.ir.choice import Amount, Comparison

_Test: TypeAlias = tuple[Amount, Comparison]
Limits: TypeAlias = dict[_Test, int]

_MOST_TESTS, _MOST_PAIRS = 4, 2
# What a test must gain over all points; and each of its factors, so that shorter ones win.
_TEST_EARNS, _FACTOR_EARNS, _PAIR_EARNS = 2, 0.3, 3
# Pairs and products fit the noise of the estimates more easily than tests of one size do.
_SECOND_EARNS = 12
_THIN = (2, 3, 4, 5, 6, 7, 8)
# So many of those limits.
_THINNEST = 2
_THIN_IN_A_PAIR = (2, 3, 4, 5, 8, 15, 30)
# The estimates bear out no finer steps.
_ROUND = (*_THIN, *(n * 10**k for k in range(10) for n in (10, 15, 20, 25, 30, 40, 50, 70)))


def taken_by(cases: Iterable[Limits], amounts: Mapping[Amount, Samples], count: int) -> Mask:
    """The points that pass all the limits of some case."""
    taken = np.zeros(count, bool)
    for case in cases:
        passed = [(amounts[amount] < limit) == (op == "<") for (amount, op), limit in case.items()]
        taken |= np.all(passed, axis=0)
    return taken


class LimitSearch:
    """`amounts` and `gains` have a value for each point. The comparisons are `<` and `>=`."""

    def __init__(
        self, amounts: Mapping[Amount, Samples], gains: Samples, ops: Sequence[Comparison]
    ) -> None:
        self._amounts, self._gains, self._ops = amounts, gains, ops
        self._tests = [(amount, op) for amount in amounts for op in ops]
        self._of_sizes = [test for test in self._tests if _factors(test) == 1 and test[1] == "<"]
        self._ranks = {a: np.searchsorted(_ROUND, each, "right") for a, each in amounts.items()}

    def cases(self) -> list[Limits]:
        """Single tests, that of the work first, and then pairs.

        A test of the work may have risen only for the sake of thin points. So it is also chosen
        again, after pairs have taken those.
        """
        limits = self._best()
        first = [*_singly(limits), *self._pairs_after(limits)]
        of_sizes = {test: limit for test, limit in limits.items() if _factors(test) == 1}
        if of_sizes == limits or not (pairs := self._pairs_after(of_sizes)):
            return first
        left = np.where(taken_by(pairs, self._amounts, len(self._gains)), 0, self._gains)
        second = [*_singly(LimitSearch(self._amounts, left, self._ops)._best()), *pairs]
        return second if self._merit(second) > self._merit(first) + _SECOND_EARNS else first

    def _best(self) -> Limits:
        """A first test of the work would rise to take in the thin points too, and much else. So
        further searches see to those before, and to the merely short ones. A test of one size rises
        likewise for points that are thin in two, so the last search leaves those to products."""

        def after(reach: int) -> tuple[float, Limits]:
            start = self._extended({}, self._of_sizes, reach, _MOST_TESTS - 1) if reach else {}
            found = self._refined(self._extended(start, self._tests, len(_ROUND), _MOST_TESTS))
            return self._merit(_singly(found)) - _SECOND_EARNS * (reach == _THINNEST), found

        reaches = 0, len(_THIN), len(_ROUND), _THINNEST
        return max(map(after, reaches), key=lambda each: each[0])[1]

    def _pairs_after(self, limits: Limits) -> list[Limits]:
        """Cases for what is left, of a thin size and an amount. Thin calls often gain only from
        threads, and so only from more work than others."""
        left, pairs = self._left_by(limits), list[Limits]()
        amounts = [test for test in self._tests if _factors(test) > 1]
        while len(pairs) < _MOST_PAIRS and amounts and left.clip(0).sum() > _PAIR_EARNS:
            merit, best = float(_PAIR_EARNS), None
            for size, thin in product(self._of_sizes, _THIN_IN_A_PAIR):
                gains = np.where(self._amounts[size[0]] < thin, left, 0)
                for amount in amounts if gains.clip(0).sum() > merit else ():
                    found, limit = self._limit(amount, gains, len(_ROUND))
                    if found > merit:
                        merit, best = found, {size: thin, amount: limit}
            if best is None:
                break
            pairs.append(best)
            left = np.where(taken_by([best], self._amounts, len(left)), 0, left)
        return pairs

    def _extended(self, limits: Limits, tests: list[_Test], reach: int, most: int) -> Limits:
        """With the best further test, for as long as one earns its place."""
        while len(limits) < most and (unused := [each for each in tests if each not in limits]):
            left = self._left_by(limits)
            found = {each: self._limit(each, left, reach) for each in unused}
            test = max(found, key=lambda each: found[each][0])
            if found[test][0] <= 0:
                break
            limits = {**limits, test: found[test][1]}
        return limits

    def _refined(self, limits: Limits) -> Limits:
        """Each test is chosen again, now that the others are known."""
        for test in list(limits):
            others = {each: limit for each, limit in limits.items() if each != test}
            limits = self._extended(others, self._tests, len(_ROUND), len(others) + 1)
        return limits

    def _left_by(self, limits: Limits) -> Samples:
        return np.where(taken_by(_singly(limits), self._amounts, len(self._gains)), 0, self._gains)

    def _merit(self, cases: list[Limits]) -> float:
        gained = self._gains[taken_by(cases, self._amounts, len(self._gains))].sum()
        return float(gained - sum(_price(test) for case in cases for test in case))

    def _limit(self, test: _Test, gains: Samples, reach: int) -> tuple[float, int]:
        """What the test nets with the best of the first `reach` limits, and that limit."""
        amount, op = test
        below = np.cumsum(np.bincount(self._ranks[amount], gains, len(_ROUND)))[:reach]
        totals = below if op == "<" else gains.sum() - below
        # Of the limits that take the same points, the one in the middle.
        best = np.flatnonzero(totals >= totals.max() - 1e-6)
        at = best[len(best) // 2]
        return float(totals[at]) - _price(test), _ROUND[at]


def _singly(limits: Limits) -> list[Limits]:
    return [{test: limits[test]} for test in sorted(limits, key=lambda each: -_factors(each))]


def _factors(test: _Test) -> int:
    return sum(map(len, test[0]))


def _price(test: _Test) -> float:
    return _TEST_EARNS + _FACTOR_EARNS * _factors(test)
