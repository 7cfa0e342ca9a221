"""Pieces of C text: expressions that know how tightly they bind, and indented lines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

LINE_LENGTH = 100
CHOICE, LOGIC, CONJUNCTION, BITWISE, COMPARISON, SUM, PRODUCT, UNARY, PRIMARY = range(9)

_STRENGTH = {
    "||": LOGIC,
    "&&": CONJUNCTION,
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), BITWISE),
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), COMPARISON),
    **dict.fromkeys("+-", SUM),
    **dict.fromkeys("*/%", PRODUCT),
}


class Text(NamedTuple):
    code: str
    strength: int = PRIMARY

    def within(self, strength: int) -> str:
        return self.code if self.strength >= strength else f"({self.code})"

    def __str__(self) -> str:
        return self.code


def infix(left: Text, symbol: str, right: Text) -> Text:
    """With the parentheses that C needs, and those that `-Wall` asks for."""
    strength = _STRENGTH[symbol]
    if strength in (SUM, PRODUCT):
        return Text(f"{left.within(strength)} {symbol} {right.within(strength + 1)}", strength)
    if strength in (LOGIC, CONJUNCTION):
        parts = (e.code if e.strength == strength else e.within(COMPARISON) for e in (left, right))
        return Text(f" {symbol} ".join(parts), strength)
    least = UNARY if strength == BITWISE else SUM
    first = f"({left})" if left.code[0] == "!" else left.within(least)
    return Text(f"{first} {symbol} {right.within(least)}", strength)


def prefix(symbol: str, value: Text) -> Text:
    return Text(symbol + value.within(PRIMARY if value.code[0] == symbol else UNARY), UNARY)


def converted(c_type: str, value: Text) -> Text:
    return prefix(f"({c_type})", value)


def choice(test: Text, then: Text, otherwise: Text) -> Text:
    first, second, third = test.within(COMPARISON), then.within(LOGIC), otherwise.within(LOGIC)
    return Text(f"{first} ? {second} : {third}", CHOICE)


def called(function: str, *arguments: Text | str) -> Text:
    return Text(f"{function}({', '.join(map(str, arguments))})")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else line for line in lines]


def braced(head: str, body: Iterable[str], tail: str = "") -> list[str]:
    return [f"{head} {{".lstrip(), *indented(body), f"}}{tail}"]


def function_head(start: str, parameters: Sequence[str]) -> str:
    """`start(parameters)`, on as many lines as it takes."""
    rows = [f"{start}("]
    indent = " " * len(rows[0])
    for number, each in enumerate(parameters or ["void"]):
        if number and len(rows[-1]) + len(each) + len(") {") > LINE_LENGTH:
            rows[-1:] = [rows[-1].rstrip(), indent]
        rows[-1] += f"{each}, "
    return "\n".join(rows).removesuffix(", ") + ")"


def headed(head: str, body: list[str], *, is_statement: bool) -> list[str]:
    """The body of a loop or a branch needs no braces if it is one statement."""
    return [head, *indented(body)] if is_statement else braced(head, body)


def branches(test: Text | str, then: list[str], otherwise: list[str]) -> list[str]:
    first = braced(f"if ({test})", then)
    return first[:-1] + braced("} else", otherwise) if otherwise else first


def else_if(test: Text | str, then: list[str], branch: list[str]) -> list[str]:
    """As `branches`, where the other arm is one `if` with braces."""
    return [*braced(f"if ({test})", then)[:-1], f"}} else {branch[0]}", *branch[1:]]


def spaced(paragraphs: Iterable[Sequence[str]]) -> list[str]:
    """With an empty line before each that opens with a comment."""
    rows: list[str] = []
    for each in paragraphs:
        rows += [""] * (bool(rows) and each[0].startswith("/*")) + list(each)
    return rows
