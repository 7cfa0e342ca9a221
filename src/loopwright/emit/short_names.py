"""Short C names for the loops that steps have made: `it` for `i_part_2_tile`.

Scripts keep the long ones.
"""

import re

from loopwright.emit.names import is_reserved
from loopwright.ir.program import Program

# These tell one copy of a loop from another, which its place in the C does too.
_COPIES = {"", "part", "first", "second", "fused", "below", "rest", "checks", "threads", "new"}
_LEVELS = {"block", "tile", "point", "outer", "inner", "strip"}
_DIMENSION = re.compile(r"\w+_(?:in|out)(\d+)(?:_\d+)?")


class ShortNames:
    def __init__(self, program: Program) -> None:
        written = (each for each in program.statements if each.series and not each.is_auxiliary)
        self.sources = frozenset(name for each in written for name in each.iterators)

    def stem(self, name: str) -> str | None:
        """The source's iterator from which the loop was made."""
        stems = (each for each in self.sources if f"{name}_".startswith(f"{each}_"))
        return max(stems, key=len, default=None)

    def of(self, name: str) -> str:
        if (stem := self.stem(name)) is None:
            return f"x{found[1]}" if (found := _DIMENSION.fullmatch(name)) else name
        base, initials = stem, ""
        for word in name.removeprefix(stem).split("_"):
            if word in self.sources and (initials or word != stem):
                break  # the inner one of two merged loops
            if word in _LEVELS:
                initials += word[0]
            elif word not in _COPIES and not word.isdigit():
                base += f"_{word}"
        short = base + "_" * (len(base) > 1 and bool(initials)) + initials
        return name if is_reserved(short) or (short != stem and short in self.sources) else short
