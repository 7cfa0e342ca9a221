"""The two functions of a pair, each read with the other in mind."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from loopwright.ir.program import Program
from loopwright.prover.reading.interface import Reading, read_c
from loopwright.prover.reading.python import PythonReading, read_python
from loopwright.prover.reading.source import CFunction
from loopwright.prover.routine import Routine

Code: TypeAlias = CFunction | Program


@dataclass(frozen=True)
class Side:
    code: Code
    reading: Reading | PythonReading

    @property
    def routine(self) -> Routine:
        return self.reading.routine


def read_pair(original: Code, rewritten: Code, headroom: int) -> tuple[Side, Side]:
    old: Reading | PythonReading
    if isinstance(original, CFunction):
        old = read_c(original, headroom=headroom)
    else:
        # C names its extents, so its parameters are those of both.
        declared = read_c(rewritten).routine if isinstance(rewritten, CFunction) else None
        old = read_python(original, declared, is_original=True)
    if isinstance(rewritten, CFunction):
        source = original if isinstance(original, CFunction) else None
        return Side(original, old), Side(
            rewritten, read_c(rewritten, old.routine, source, headroom)
        )
    return Side(original, old), Side(rewritten, read_python(rewritten, old.routine, False))
