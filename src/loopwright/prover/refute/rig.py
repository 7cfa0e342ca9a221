"""One C program that calls both functions on the same inputs, and compares what they leave."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from loopwright.emit.function import emit_unit
from loopwright.emit.signature import parameters
from loopwright.ir.affine import Affine, affine
from loopwright.ir.compiler import compiler_command
from loopwright.ir.process import run_command
from loopwright.ir.program import Program
from loopwright.ir.types import DType
from loopwright.poly.convert import to_map
from loopwright.poly.extremes import highest, lowest
from loopwright.poly.spaces import at_sizes
from loopwright.prover.check.doubts import Clash, accesses, instances
from loopwright.prover.reading.interface import Reading
from loopwright.prover.reading.python import PythonReading
from loopwright.prover.reading.source import CFunction
from loopwright.prover.refute.excerpts import as_comment, excerpt, system_headers
from loopwright.prover.refute.probes import probing
from loopwright.prover.routine import GLOBAL, GOING, RETURNED, null_flag, shown
from loopwright.prover.sides import Side
from loopwright.runtime.toolchain import run

FLAGS = (
    *("-O0", "-march=native", "-fopenmp", "-ffp-contract=off", "-w"),
    "-fsanitize=bounds,signed-integer-overflow,integer-divide-by-zero",
    "-fsanitize-undefined-trap-on-error",
)
_SUFFIXES = ("_original", "_rewritten")
_ROUNDS = 500
_MOST_CELLS = 40_000_000
_LOOKUP_ROOM = 4096


@dataclass(frozen=True)
class TestCall:
    """`style` picks the kind of data. With an odd `seed`, arrays have a fence before them, and
    else behind them."""

    sizes: Mapping[str, int]
    style: int = 0
    seed: int = 0
    threads: int = 1
    milliseconds: int = 300
    rounds: int = 1


class Sighting(NamedTuple):
    """`kind` is `value`, `fault`, `hang` or `race`; or `same`, `slow` or `undefined` for none."""

    kind: str
    text: str = ""

    @property
    def is_difference(self) -> bool:
        return bool(self.text)


class _Block(NamedTuple):
    name: str
    dtype: DType
    rank: int

    @property
    def label(self) -> str:
        return as_comment(shown(self.name))


@cache
def _template() -> jinja2.Template:
    text = files(__package__).joinpath("witness.c").read_text()
    return jinja2.Environment(trim_blocks=True, keep_trailing_newline=True).from_string(text)


class Rig:
    def __init__(
        self, old: Side, new: Side, is_exact: bool, folder: Path, clash: Clash | None = None
    ) -> None:
        self._sides, self._binary = (old, new), folder / ("race" if clash else "compare")
        routines = old.routine, new.routine
        self.products = old.routine.products | new.routine.products
        self._arrays = {
            n: a
            for r in routines[::-1]
            for n, a in r.arrays.items()
            if a.role == "argument" and n != GOING
        }
        self.sizes = [n for n in routines[0].sizes | routines[1].sizes if n not in self.products]
        self.sizes = [name for name in self.sizes if not name.startswith("(")]
        self._blocks = [_Block(name, a.dtype, len(a.shape)) for name, a in self._arrays.items()]
        self._is_known = old.reading.obstacle is None
        self._has_lookups = not self._is_known or any(
            each.access.lookups for action in old.routine.actions for each in accesses(action)
        )
        self._text = self._program(is_exact, clash)
        numbers = ", ".join(
            "0" * (6 + len(self.sizes) + sum(max(e.rank, 1) + 1 for e in self._blocks))
        )
        command = [*compiler_command(), *FLAGS, "-x", "c", "-", "-o", str(self._binary), "-lm"]
        run(command, self._text.replace("/*CALL*/", numbers))

    def run(self, call: TestCall) -> Sighting:
        rows = list(self._numbers(call))
        if sum(row[1] for _, row in rows[1 + len(self.sizes) :]) > _MOST_CELLS:
            return Sighting("slow")
        numbers = [str(number) for _, row in rows for number in row]
        environment = os.environ | {"OMP_WAIT_POLICY": "passive", "OMP_STACKSIZE": "256M"}
        done = run_command([str(self._binary), *numbers], env=environment)
        last = done.stdout.decode(errors="replace").rstrip().rpartition("\n")[2]
        if done.returncode == 1 and (found := re.search(r"(value|fault|hang|race): (.*)", last)):
            return Sighting(found[1], found[2])
        return Sighting({0: "same", 3: "slow"}.get(done.returncode, "undefined"))

    def text(self, call: TestCall) -> str:
        """The program, with this call as its own."""
        call = replace(call, rounds=_ROUNDS if call.threads > 1 else 1)
        rows = (
            f"    {', '.join(map(str, row))},  /* {what} */" for what, row in self._numbers(call)
        )
        return self._text.replace("/*CALL*/", "\n".join(rows))

    def all_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        found = dict(sizes)
        for name, factors in self.products.items():
            found[name] = math.prod(each.evaluate(found) for each in factors)
        return found

    def _numbers(self, call: TestCall) -> Iterator[tuple[str, list[int]]]:
        sizes = self.all_sizes(call.sizes)
        below = max(min(call.sizes.values(), default=4), 1) if self._has_lookups else 0
        head = [call.threads, call.rounds, call.style, call.seed, below, call.milliseconds]
        yield "threads, rounds, kind of data, seed, limit of integer data, milliseconds", head
        yield from ((as_comment(shown(name)), [sizes[name]]) for name in self.sizes)
        for block in self._blocks:
            shape = [
                each and max(each.evaluate(sizes), 0) for each in self._arrays[block.name].shape
            ]
            rows = [each or 0 for each in shape[1:]]
            cells = (
                range(0) if shape[:1] == [None] else range(math.prod(each or 0 for each in shape))
            )
            if shape and not block.name.startswith(GLOBAL):
                cells = self._reached(block.name, rows, sizes, None if shape[0] is None else cells)
            what = f"{block.label}: first cell, cells{', rows' * bool(rows)}"
            yield what, [cells.start, len(cells), *rows]

    def _reached(
        self, name: str, rows: list[int], sizes: dict[str, int], declared: range | None
    ) -> range:
        """The declared cells, and all from the first to the last that the original uses."""
        ends = [] if declared is None else [declared.start, declared.stop]
        is_open = not self._is_known
        for action in self._sides[0].routine.actions if self._is_known else ():
            for each in (each for each in accesses(action) if each.access.array == name):
                if each.access.lookups:
                    is_open = True
                    continue
                flat: Affine = affine(0)
                for index, row in zip(each.access.indices, [1, *rows], strict=True):
                    flat = flat * row + index
                points = at_sizes(instances(action, each.when), sizes)
                cells = at_sizes(points.apply(to_map((flat,), action.statement.iterators)), sizes)
                low, high = lowest(cells, 0), highest(cells, 0)
                ends += [] if low is None or high is None else [low, high + 1]
                is_open |= (low is None or high is None) and not cells.is_empty()
        if is_open and declared is None:
            largest = sorted((abs(sizes[each]) + 2 for each in self.sizes), reverse=True)
            ends += [
                0,
                _LOOKUP_ROOM + math.prod(largest[:3]) + largest[0] ** 2
                if largest
                else _LOOKUP_ROOM,
            ]
        return range(min(ends, default=0), max(ends, default=0))

    def _program(self, is_exact: bool, clash: Clash | None) -> str:
        texts, headers, race = [], list[str](), None
        kernels = [
            (f"lw{s}", e.code)
            for e, s in zip(self._sides, _SUFFIXES, strict=True)
            if isinstance(e.code, Program)
        ]
        if kernels:
            texts.append(
                emit_unit(kernels, "strict", "The Python kernel, as C", hosted=False).source
            )
        for side, suffix in zip(self._sides, _SUFFIXES, strict=True):
            if isinstance(side.code, CFunction) and isinstance(side.reading, Reading):
                is_probed = clash is not None and side is self._sides[1]
                edits = probing(side.code, side.reading, clash) if clash and is_probed else {}
                texts.append(excerpt(side.code, suffix, edits))
                headers += system_headers(side.code)
        if clash is not None:
            uses = clash.first, clash.second
            race = {
                "array": as_comment(shown(uses[0][1].access.array)),
                "bytes": 1
                if uses[0][0].array in self._sides[1].routine.ghosts
                else uses[0][1].access.dtype.bytes,
                "lines": [action.place.line for action, _ in uses],
                "verbs": ["writes" if each.writes else "reads" for _, each in uses],
            }
        named = [f"`{each.routine.name}` of {each.routine.place}" for each in self._sides]
        return _template().render(
            title=as_comment(named[1] if clash else " and ".join(named)),
            flags=" ".join(FLAGS),
            headers=dict.fromkeys(headers),
            texts=texts,
            blocks=self._blocks,
            sizes=self.sizes,
            calls=[list(self._call(*each)) for each in zip(self._sides, _SUFFIXES, strict=True)],
            is_exact=is_exact,
            race=race,
        )

    def _call(self, side: Side, suffix: str) -> Iterator[str]:
        starts = {each.name: f"LW_START({at}, run)" for at, each in enumerate(self._blocks)}
        values = {name: f"lw_call[LW_SIZES + {at}]" for at, name in enumerate(self.sizes)}
        values |= {
            e.name: f"*({_c_type(e.dtype)} *){starts[e.name]}" for e in self._blocks if not e.rank
        }
        if isinstance(side.code, Program):
            yield f"if (lw{suffix}({', '.join(self._python_arguments(side, values, starts))}))"
            yield "    abort();"
            return
        arguments = []
        for each in side.routine.parameters:
            given = starts[each.name] if each.kind == "pointer" else values[each.name]
            flag = values.get(null_flag(each.name))
            arguments.append(f"{flag} ? 0 : {given}" if flag else given)
        shared = {n: shown(n) + suffix for n in (*self.sizes, *starts) if n.startswith(GLOBAL)}
        shared = {name: spelled for name, spelled in shared.items() if side.code.find(shown(name))}
        for name, spelled in shared.items():
            is_size = name in self.sizes
            yield (
                f"{spelled} = {values[name]};"
                if is_size
                else f"memcpy(&{spelled}, {starts[name]}, sizeof {spelled});"
            )
        result = f"{values[RETURNED]} = " if RETURNED in values else ""
        yield f"{result}{side.routine.name}{suffix}({', '.join(arguments)});"
        for name, spelled in shared.items():
            if name in starts:
                yield f"memcpy({starts[name]}, &{spelled}, sizeof {spelled});"

    def _python_arguments(
        self, side: Side, values: dict[str, str], starts: dict[str, str]
    ) -> Iterator[str]:
        assert isinstance(side.code, Program) and isinstance(side.reading, PythonReading)
        for each in parameters(side.code):
            if (size := side.reading.sizes.get(each.name)) is not None:
                terms = (f"{by} * {values[str(name)]}" for name, by in size.terms)
                yield " + ".join([*terms, str(size.constant)])
            else:
                name = side.reading.arrays[each.name]
                yield starts[name] if each.passed == "address" else values[name]


def _c_type(dtype: DType) -> str:
    if dtype.is_integer:
        return f"{dtype.kind}{dtype.bits}_t"
    return "_Bool" if dtype.kind == "bool" else "float" if dtype.bits == 32 else "double"
