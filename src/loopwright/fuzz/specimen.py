"""Kernels and cases as text, which can be sent to another process, shrunk and saved."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.frontend.files import file_kernels
from loopwright.frontend.kernel import Kernel
from loopwright.fuzz.dialects import BANNER, PROGRAM_BANNER, Language
from loopwright.ir.types import FpMode

_SANITIZED = "+sanitizers"


@dataclass(frozen=True)
class Specimen:
    """The source of a kernel. `folders` are searched for its headers or modules."""

    language: Language
    source: str
    function: str | None = None
    folders: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()

    @property
    def suffix(self) -> str:
        return ".c" if self.language == "c" else ".py"

    @property
    def content(self) -> bytes:
        return self.source.encode(errors="surrogateescape")

    @property
    def is_generated(self) -> bool:
        """Generated kernels use only operations on which Loopwright and CPython agree exactly."""
        return BANNER in self.source.partition("\n")[0]

    @property
    def is_program(self) -> bool:
        """Whether it is to go through `lw.jit` or `opt` as a whole, and take no steps of ours."""
        return PROGRAM_BANNER in self.source.partition("\n")[0]

    def saved(self, scratch: Path) -> Path:
        path = scratch / f"kernel_{hashlib.sha256(self.content).hexdigest()[:12]}{self.suffix}"
        path.write_bytes(self.content)
        return path

    def load(self, scratch: Path) -> Kernel:
        return file_kernels(self.saved(scratch), self.function, self.folders, self.defines)[0]


@dataclass(frozen=True)
class Toolchain:
    """A value for `CC`, and whether to build and run under ASan and UBSan."""

    compiler: str
    sanitized: bool = False

    def __str__(self) -> str:
        return self.compiler + _SANITIZED * self.sanitized

    @staticmethod
    def named(text: str) -> "Toolchain":
        return Toolchain(text.removesuffix(_SANITIZED), text.endswith(_SANITIZED))


@dataclass(frozen=True)
class Case:
    """Steps on a kernel; or with no steps, the kernel under `lw.optimize`. `seed` picks inputs."""

    specimen: Specimen
    fp: FpMode
    steps: tuple[str, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class Failure:
    """A case that breaks the `promise` of that name."""

    promise: str
    message: str = field(compare=False)
    case: Case


class Broken(Exception):
    """Raised by a check, for whoever knows the case to make a Failure of."""

    def __init__(self, promise: str, message: str) -> None:
        super().__init__(promise, message)
        self.promise, self.message = promise, message
