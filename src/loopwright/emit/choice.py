"""The test that picks a version, and the words for each."""

from functools import reduce

from loopwright.emit.indices import Indices
from loopwright.emit.short_names import ShortNames
from loopwright.emit.text import Text, converted, infix
from loopwright.ir.choice import SizeTest, When
from loopwright.ir.program import Program
from loopwright.ir.tree import Loop, loops

SOURCE, LIGHT, FULL = "the source's order", "the light version", "the full version"


def titles(program: Program) -> list[str]:
    """One for each of its variants."""
    is_alone = sum(not each.is_source for each in program.versions) == 1
    return [
        *(
            SOURCE if each.is_source else LIGHT if is_alone else f"version {number}"
            for number, each in enumerate(program.versions, 1)
        ),
        FULL,
    ]


def described(program: Program) -> list[str]:
    """A sentence for each of its variants."""
    sentences = []
    for title, variant in zip(titles(program), program.variants, strict=True):
        marked = [loop for _, loop in loops(variant.body)]
        features = {
            "threads on": _sources(
                variant, [each for each in marked if each.threads or each.hidden]
            ),
            "SIMD lanes on": _sources(variant, [each for each in marked if each.vector]),
        }
        done = "; ".join(f"{what} {names}" for what, names in features.items() if names)
        sentences.append(f"{title.capitalize()}{': ' * bool(done)}{done}.")
    return sentences


def _sources(program: Program, marked: list[Loop]) -> str:
    stems = map(ShortNames(program).stem, (each.variable for each in marked))
    return ", ".join(dict.fromkeys(filter(None, stems)))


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
