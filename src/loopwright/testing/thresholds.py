"""The numbers in a program at which what it does may change: tile sizes, limits and extents."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from loopwright.frontend.c.preprocess import TranslationUnit, preprocess
from loopwright.ir.affine import Affine, Floor, Mod
from loopwright.ir.expr import Call, Const
from loopwright.ir.program import Program
from loopwright.ir.tree import Loop

# Smaller ones are among the small sizes anyway, and no array can pass a larger one.
_RANGE = range(4, 30_000_000)
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_INTEGER = re.compile(r"(0x[\da-f]+|0b[01]+|\d+)[ul]*")
_REAL = re.compile(r"(\d+\.?\d*(?:e\+?\d{1,2})?)[fl]?")


def in_program(program: Program) -> list[int]:
    """Those of its schedule first."""
    parts = program.body, program.statements, program.sizes, program.arrays, program.precondition
    return _in_range(_numbers(parts))


def in_file(path: Path, flags: Sequence[str]) -> list[int]:
    """Those that a C file and its own headers spell, alone or as in `4 * 1024` and `1 << 12`.

    `flags` are -I and -D. Nothing is parsed, since the file may hold any C.
    """
    folders, macros = ([f[2:] for f in flags if f.startswith(kind)] for kind in ("-I", "-D"))
    return in_unit(preprocess(str(path), folders, macros))


def in_unit(unit: TranslationUnit) -> list[int]:
    words = (token.text for token in unit.tokens if token.file in unit.files)
    return _in_range(_folded(word.lower() for word in words if word not in "()"))


def _numbers(value: object) -> Iterator[int]:
    match value:
        case Affine(terms, constant):
            # `i < 100` is kept as `99 - i >= 0`.
            yield from (abs(constant), abs(constant) + 1)
            yield from (abs(weight) for _, weight in terms)
        case Floor(_, divisor) | Mod(_, divisor):
            yield divisor
        case Loop():
            yield from (value.unroll, value.parts or 0)
            yield (value.threads and value.threads.chunk) or 0
        case Call(op, args) if op in _COMPARISONS:
            numbers = (arg.value for arg in args if isinstance(arg, Const))
            yield from (int(number) for number in numbers if 0 < number < _RANGE.stop)
    if dataclasses.is_dataclass(value):
        value = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
    for part in value if isinstance(value, tuple) else ():
        yield from _numbers(part)


def _folded(words: Iterable[str]) -> Iterator[int]:
    product, before = 0, ""
    for word in words:
        if (number := _literal(word)) is not None:
            yield number
            if product and before == "*":
                number *= product
            elif product and before == "<<" and number < 64:
                number = product << number
            yield (product := number)
        elif word not in ("*", "<<"):
            product = 0
        before = word


def _literal(word: str) -> int | None:
    if found := _INTEGER.fullmatch(word):
        is_octal = re.fullmatch("0[0-7]+", found[1])
        return int(found[1], {"0x": 16, "0b": 2}.get(word[:2], 8 if is_octal else 10))
    found = _REAL.fullmatch(word)
    return int(float(found[1])) if found and float(found[1]).is_integer() else None


def _in_range(numbers: Iterable[int]) -> list[int]:
    return [number for number in dict.fromkeys(numbers) if number in _RANGE]
