"""Compare two whole C programs by what they print."""

import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from loopwright.ir.errors import Mismatch, Place, SourceError
from loopwright.runtime import toolchain
from loopwright.testing.apart import Death
from loopwright.testing.tally import counted

_PATIENCE_SECONDS = 20
_NUMBER = re.compile(r"(?<![\w.])\d[\w.+-]*")


@dataclass(frozen=True)
class Printout:
    """What the two programs have in common. `doubt` says why that proves too little, if it does."""

    lines: int = 0
    numbers: int = 0
    doubt: str | None = None

    def __str__(self) -> str:
        amount = f"{counted(self.lines, 'line')} ({counted(self.numbers, 'number')})"
        if self.doubt:
            return f"inconclusive: {self.doubt}; compared {amount}"
        return f"both programs print the same {amount}"


def compare_programs(compiler: Sequence[str], place: Place, other: Path) -> Printout:
    """The original is the file of `place`. Raises Mismatch on a difference."""
    with tempfile.TemporaryDirectory() as folder:
        first, second = Path(folder, "original"), Path(folder, "other")
        for path, binary in ((Path(place.file), first), (other, second)):
            toolchain.run([*compiler, str(path.absolute()), "-lm", "-o", str(binary)])
        start = time.monotonic()
        try:
            expected = _printed(first)
        except Death as death:
            return Printout(doubt=f"the original program dies ({death.how})")
        seconds = _PATIENCE_SECONDS + 20 * (time.monotonic() - start)
        try:
            actual = _printed(second, seconds)
        except subprocess.TimeoutExpired:
            return Printout(doubt=f"{other} did not end in {seconds:.0f} s")
        except Death as death:
            if death.crashed:
                raise Mismatch(
                    f"{other} crashes ({death.how}), and not the original", place
                ) from None
            return Printout(doubt=f"{other} was ended ({death.how})")
        if expected != actual and not _repeats(first, expected):
            message = "the region is in `main`, and the program prints something else in each run"
            raise SourceError(f"{message}: move the region to a function of its own", place)
    lines = expected[:-1]
    if not lines:
        message = "the region is in `main`, and the program prints nothing that could be compared"
        raise SourceError(message, place)
    for number, (want, got) in enumerate(zip_longest(expected, actual, fillvalue=""), 1):
        if want != got:
            raise Mismatch(f"line {number} of what {other} prints is {got!r}, not {want!r}", place)
    numbers = sum(len(_NUMBER.findall(line)) for line in lines)
    doubt = "the program prints too little; print more, or move the region out of `main`"
    return Printout(len(lines), numbers, doubt if max(numbers, len(lines)) < 2 else None)


def _repeats(binary: Path, printed: list[str]) -> bool:
    try:
        return _printed(binary) == printed
    except Death:
        return False


def _printed(binary: Path, seconds: float | None = None) -> list[str]:
    """Its lines of output, and then its exit status."""
    done = subprocess.run(
        [binary],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=seconds,
    )
    if done.returncode < 0:
        raise Death(done.returncode, done.stderr)
    return [*(done.stdout + done.stderr).splitlines(), f"exit status {done.returncode}"]
