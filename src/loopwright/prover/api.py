"""`lw.prove`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import get_args

from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel, program_of
from loopwright.ir.errors import IllegalSchedule, Place, SourceError, UnprovenSchedule
from loopwright.ir.types import FpMode
from loopwright.prover.answer import Answer, answer
from loopwright.prover.reading.source import CFunction
from loopwright.prover.sides import Code


@dataclass(frozen=True)
class Proof:
    """Two functions are equal at all sizes, on all data and on any threads, given these."""

    original: str
    rewritten: str
    fp: FpMode
    assumptions: tuple[str, ...]

    def __str__(self) -> str:
        head = f"equal: {self.rewritten} computes what {self.original} does, at all sizes"
        head += f' (fp="{self.fp}")'
        return "\n".join([head, "Assumed:", *(f"  - {each}" for each in self.assumptions)])


class Inequivalent(IllegalSchedule):
    """`program` is the text of a C file that shows the difference when it is run."""

    program = ""

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message, self.place, self.witness), {"program": self.program}


def prove(original: Kernel, rewritten: Kernel, *, fp: FpMode = "strict") -> Proof:
    """Prove that two kernels with the same parameters leave the same values, at all sizes.

    Of a C kernel, the whole function counts. It raises IllegalSchedule if a run has shown that the
    two differ, and UnprovenSchedule if neither is known.
    """
    if fp not in get_args(FpMode):
        raise ValueError(f"fp is one of {', '.join(get_args(FpMode))}, not {fp!r}")
    old, new = code_of(original), code_of(rewritten)
    found = answer(old, new, fp)
    if found.verdict == "unproven":
        raise UnprovenSchedule(found.message)
    if found.verdict == "differs":
        error = Inequivalent(found.message, found.place, found.witness)
        error.program = found.program or ""
        raise error
    return proof_of(old, new, fp, found)


def proof_of(old: Code, new: Code, fp: FpMode, found: Answer) -> Proof:
    return Proof(title_of(old), title_of(new), fp, found.assumptions)


def title_of(code: Code) -> str:
    name = code.declaration.name if isinstance(code, CFunction) else code.name
    return f"{code.place.file}:{name}"


def code_of(kernel: Kernel) -> Code:
    if not isinstance(kernel, CKernel):
        return program_of(kernel)
    region = region_of(kernel)
    include, define = ([e[2:] for e in region.flags if e.startswith(kind)] for kind in ("-I", "-D"))
    path = region.program.place.file
    function = CFunction(path, region.program.name, include, define)
    if function.unit.source.saved != region.text:
        raise SourceError("the file has changed since its kernel was read", Place(path))
    return function
