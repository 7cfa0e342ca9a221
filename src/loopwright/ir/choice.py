"""The tests of sizes that choose among the versions of a kernel."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from loopwright.ir.affine import Affine
from loopwright.ir.frozen import frozen

Comparison: TypeAlias = Literal["<", "<=", "==", ">=", ">"]
# A sum of products of affine functions of sizes, such as a count of instances.
Amount: TypeAlias = tuple[tuple[Affine, ...], ...]

_OPERATORS: dict[Comparison, Callable[[int, int], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}


@frozen
class SizeTest:
    amount: Amount
    op: Comparison
    limit: int

    def holds(self, sizes: Mapping[str, int]) -> bool:
        products = (math.prod(factor.evaluate(sizes) for factor in each) for each in self.amount)
        return _OPERATORS[self.op](sum(products), self.limit)


@frozen
class When:
    """It holds if all the tests of one of the `cases` do. `text` is as a script spells it."""

    cases: tuple[tuple[SizeTest, ...], ...]
    text: str

    @property
    def is_always(self) -> bool:
        return () in self.cases

    @property
    def factors(self) -> list[Affine]:
        tests = (test for case in self.cases for test in case)
        return [factor for test in tests for product in test.amount for factor in product]

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return any(all(test.holds(sizes) for test in case) for case in self.cases)
