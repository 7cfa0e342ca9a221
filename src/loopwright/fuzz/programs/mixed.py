"""Statements that only CPython can run, put among those of a Python program.

They write what they see to the module's `TRACE`, so that it counts as a result.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from loopwright.frontend.python.syntax import assigned_names
from loopwright.fuzz.dialects import Lines
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.programs.dialects import arrays_of
from loopwright.fuzz.specimen import Specimen

TRACE, CAUGHT = "TRACE", "caught"
_NOTE_ERROR = f"{TRACE}.append(('{CAUGHT}', str(error)))"
_TOOLS = f"""\
{TRACE}, COUNT = [], 0
def seen(x):
    return [x.dtype, (x + 0).tolist()] if isinstance(x, np.ndarray) else [type(x), x]
"""


class _Spot(NamedTuple):
    statement: ast.stmt
    # The loops round it.
    loops: tuple[ast.For | ast.While, ...]


def is_mixed(specimen: Specimen) -> bool:
    return f"{TRACE}.clear()" in specimen.source


def with_cpython(dice: Dice, specimen: Specimen) -> Specimen:
    # Its statements look at whole arrays, unset cells included.
    lines = specimen.source.replace("np.empty(", "np.zeros(").splitlines()
    function = next(n for n in ast.parse(specimen.source).body if getattr(n, "name", "") == "f")
    assert isinstance(function, ast.FunctionDef)
    spots = [each for each in _spots(function.body, ()) if _starts_line(each.statement, lines)]
    names = sorted(assigned_names(*function.body)) or ["n"]
    vectors = [each.name for each in arrays_of(specimen) if each.rank == 1]
    # Few are deep, or no nest would be left.
    weights = {each: max(4 >> len(each.loops), 1) for each in spots}
    chosen = {dice.weighted(weights) for _ in range(dice.between(1, 4))}
    ending = [line for name in dice.shuffled(names)[:4] for line in _look(name)]
    last, first = function.body[-1], function.body[0]
    end = last.lineno - 1 if isinstance(last, ast.Return) else last.end_lineno
    edits = [(end or 0, _indented(ending, first))]
    for spot in sorted(chosen, key=lambda each: each.statement.lineno):
        edits.append(
            (
                spot.statement.lineno - 1,
                _indented(_other(dice, spot, names, vectors), spot.statement),
            )
        )
    for at, added in sorted(edits, key=lambda edit: -edit[0]):
        lines[at:at] = added
    start = first.lineno - 1
    head = _indented(["global COUNT", "COUNT = 0", f"{TRACE}.clear()"], first)
    body = lines[start:]
    if dice.chance(30):
        handler = ["except (IndexError, NameError) as error:", f"    {_NOTE_ERROR}"]
        handler += (f"    {line}" for line in ending)
        body = ["    try:", *(f"    {line}" for line in body), *_indented(handler, first)]
    return replace(specimen, source="\n".join([*lines[:start], *head, *body, _TOOLS]))


def _spots(body: list[ast.stmt], loops: tuple[ast.For | ast.While, ...]) -> Iterator[_Spot]:
    for statement in body:
        yield _Spot(statement, loops)
        if isinstance(statement, ast.For | ast.While):
            yield from _spots(statement.body, (*loops, statement))
        elif isinstance(statement, ast.If):
            yield from _spots(statement.body, loops)
        yield from _spots(getattr(statement, "orelse", []), loops)


def _starts_line(statement: ast.stmt, lines: Lines) -> bool:
    line = lines[statement.lineno - 1]
    return not line[: statement.col_offset].strip() and not line.strip().startswith("elif")


def _indented(lines: Lines, like: ast.stmt) -> Lines:
    return [" " * like.col_offset + line for line in lines]


def _look(name: str) -> Lines:
    return [f"try: {TRACE}.append(seen({name}))", f"except NameError: {TRACE}.append(None)"]


def _failing_nest(vector: str) -> Lines:
    """It soon runs off the end, when it has already changed some cells."""
    loop = [f"for at in range(1, len({vector})):", f"    {vector}[at * at] += {vector}[at - 1]"]
    return ["try:", *(f"    {line}" for line in loop), f"except IndexError as error: {_NOTE_ERROR}"]


def _other(dice: Dice, spot: _Spot, names: list[str], vectors: list[str]) -> Lines:
    """What goes before the statement."""
    name, loop = dice.pick(names), spot.loops[-1] if spot.loops else None
    kinds = [
        _look(name),
        [f"try: {name} = {{0: {name}}}[0]", "except NameError: pass"],
        [f"{TRACE}.append(COUNT)"],
        ["COUNT += 1"],
    ]
    if vectors:
        kinds.append([f"{dice.pick(vectors)}[:3].sort()"])
        kinds.append([f"np.random.default_rng(len({TRACE})).shuffle({dice.pick(vectors)}[:3])"])
        kinds += [_failing_nest(dice.pick(vectors))] * 2
    if isinstance(loop, ast.For) and isinstance(loop.target, ast.Name):
        leave = dice.pick(("break", "return", "raise IndexError(f'{n}')"))
        test = f"if {loop.target.id} == {dice.between(1, 3)}:"
        kinds += [[test, f"    {TRACE}.append(seen({loop.target.id}))", f"    {leave}"]] * 3
    return dice.pick(kinds)
