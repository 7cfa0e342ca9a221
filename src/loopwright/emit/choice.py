"""The test that picks a version."""

from functools import reduce

from loopwright.emit.indices import Indices
from loopwright.emit.text import Text, converted, infix
from loopwright.ir.choice import SizeTest, When


def spell_when(when: When, indices: Indices) -> Text:
    cases = ([_test(each, indices) for each in case] or [Text("1")] for case in when.cases)
    return _joined("||", [_joined("&&", tests) for tests in cases])


def _test(test: SizeTest, indices: Indices) -> Text:
    terms = [[indices.affine(factor) for factor in product] for product in test.amount]
    if sum(map(len, terms)) > 1:
        # Integers might overflow.
        terms = [[converted("double", first), *rest] for first, *rest in terms]
    return infix(
        _joined("+", [_joined("*", each) for each in terms]), test.op, Text(str(test.limit))
    )


def _joined(symbol: str, parts: list[Text]) -> Text:
    return reduce(lambda left, right: infix(left, symbol, right), parts)
