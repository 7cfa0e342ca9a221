"""Loops over `prange` whose iterations keep to cells of their own, or very nearly do."""

from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.irregular import OFFSETS
from loopwright.fuzz.phrases import plus
from loopwright.fuzz.programs.writer import Writer
from loopwright.ir.expr import Call
from loopwright.ir.intrinsics.numba import OWNER
from loopwright.ir.program import Program
from loopwright.ir.types import f64, i64

# An argument with as many cells as a matrix, and one that mostly has no index twice.
FLAT, ORDER = "flat", "order"


def prange_loop(say: Writer) -> Lines:
    """Of two updates of one cell, the order always shows."""
    dice = say.dice

    def near(text: str) -> str:
        offset = dice.weighted({0: 9, 1: 1, -1: 1})
        return f"({plus(text, offset)})" if offset or " " in text else text

    def update(name: str, *indices: str) -> str:
        cell = say.cell(say.array(name, f64), *indices)
        return f"{cell} = {cell} / 2 + i"

    def rows(low: str, high: str) -> Lines:
        if dice.chance(50):
            return [update(FLAT, f"{low} : {high}")]
        return [f"for k in range({low}, {high}):", f"    {update(FLAT, 'k')}"]

    def table(name: str, at: str) -> str:
        return say.cell(say.array(name, i64), near(at))

    width = dice.weighted({"m": 4, "w": 1})
    start, following = f"{near('i')} * {width}", f"{near('i + 1')} * {near(width)}"
    match dice.weighted({"digits": 2, "quotient": 1, "chunks": 3, "offsets": 2, "order": 2}):
        case "digits":
            at = dice.pick((f"{start} + {near('j')}", f"j * {near('n')} + {near('i')}"))
            body = [f"for j in range({near(width)}):", f"    {update(FLAT, at)}"]
        case "quotient":
            body = [update("A", f"{near('i')} // {near('m')}", f"{near('i')} % {near('m')}")]
        case "chunks":
            last = f"len({FLAT}) if i == {near('n - 1')} else {following}"
            ends = [(start, each) for each in (following, f"min({following}, 9 * w)", f"({last})")]
            body = rows(*dice.pick((*ends, (f"{start} // n", f"{following} // {near('n')}"))))
        case "offsets":
            body = rows(table(OFFSETS, "i"), near(table(OFFSETS, "i + 1")))
        case _:
            at = table(ORDER, "i")
            body = [
                dice.pick((update(FLAT, near(at)), update("A", ":", at), update("A", at, ":m")))
            ]
    bounds = dice.weighted({"n": 5, "1, n": 1, "0, n, 2": 1})
    return ["w = m - n", f"for i in lw.prange({bounds}):", *(f"    {line}" for line in body)]


def claims_owners(program: Program) -> bool:
    accesses = (each.access for statement in program.statements for each in statement.references)
    return any(isinstance(e, Call) and e.op == OWNER for each in accesses for e in each.lookups)


def backwards(function: Any) -> Callable[..., Any]:
    """With the iterations of each `prange` in the opposite order."""
    library = SimpleNamespace(prange=lambda *bounds: reversed(range(*bounds)))
    return FunctionType(function.__code__, {**function.__globals__, "lw": library})
