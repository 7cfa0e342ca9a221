"""What the optimiser knows of a machine."""

from __future__ import annotations

import functools
import importlib
from dataclasses import asdict
from pathlib import Path

from loopwright.ir.cores import usable_cores
from loopwright.ir.frozen import frozen

_CPU = Path("/sys/devices/system/cpu/cpu0/cache")


@frozen
class Target:
    """A machine. The defaults describe a plain one with AVX2; cache sizes are in bytes."""

    cores: int = 4
    vector_bits: int = 256
    vector_registers: int = 16
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    l3_bytes: int = 8 * 1024 * 1024

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if type(value) is not int or value < 1:
                raise ValueError(f"a Target's {name} is a positive integer, not {value!r}")

    @staticmethod
    @functools.cache
    def host() -> Target:
        """This machine. What the system does not tell stays at its default."""
        features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        if features.get("AVX512F"):
            bits, registers = 512, 32
        elif features.get("AVX"):
            bits, registers = 256, 16
        else:
            bits, registers = 128, 32 if features.get("ASIMD") else 16
        caches = {
            f"l{(index / 'level').read_text().strip()}_bytes": size
            for index in _CPU.glob("index[0-3]")
            if (index / "size").exists() and (index / "type").read_text().strip() != "Instruction"
            if (size := int((index / "size").read_text().strip().removesuffix("K")) * 1024)
        }
        return Target(usable_cores(), bits, registers, **caches)
