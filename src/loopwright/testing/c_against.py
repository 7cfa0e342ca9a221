"""Compare a C file with another version of it, which may hold any C at all.

The function around the region is called in both, on generated inputs. Where that function is
`main`, the two programs are run and what they print is compared.
"""

from __future__ import annotations

import faulthandler
import multiprocessing
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.codegen import toolchain
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import Mismatch, Place, SourceError
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Extent
from loopwright.ir.region import Region, Subscript
from loopwright.ir.types import FpMode
from loopwright.testing.c_harness import Harness, is_plain
from loopwright.testing.difftest import Function, Reference, TestReport
from loopwright.testing.inputs import Inputs
from loopwright.testing.outcome import Outcome, evidence, observe
from loopwright.testing.sizes import Sizing

_SCALES = (0, 1, 3, 9, 40, 150)
_EVEN_SIZES = (1, 2, 7, 16, 37, 64)
_MOST_WORK = 200_000_000
# What the function does not reach is dropped, so that what only `main` calls need not be there.
_ALONE = ("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")


def compare_files(kernel: Kernel, other: Path, fp: FpMode) -> TestReport | str:
    """What the comparison has shown. It raises Mismatch on a difference."""
    assert isinstance(kernel, CKernel)
    region = region_of(kernel)
    own = Path(region.program.place.file)
    if not other.is_file():
        raise SourceError("there is no such file", Place(str(other)))
    if region.program.name == "main":
        return _compare_output(region, own, other, fp)
    report = _compared(_WholeFunction(kernel, fp), other)
    if report is None or report.doubt:
        even = _EvenFunction(kernel, fp)
        if _suits(even) and (found := _compared(even, other)):
            return f"{found}, with all sizes and unused numbers equal"
    if report is None:
        message = f"`{region.program.name}` crashes on inputs that suit its region"
        raise SourceError(message, region.program.place)
    return report


def _compared(reference: _WholeFunction, other: Path) -> TestReport | None:
    """None if the original crashes."""
    name, place = reference.program.name, reference.program.place
    if not (report := _apart(reference, other)) and _apart(reference, Path(place.file)):
        raise Mismatch(f"{name} crashes in {other}, and not in the original", place)
    return report


def _suits(reference: _WholeFunction) -> bool:
    """Whether the original reaches its loops on these inputs, and stays within its arrays."""
    try:
        report = _apart(reference, Path(reference.program.place.file))
    except Mismatch:
        return False
    return report is not None and not report.doubt


def _apart(reference: _WholeFunction, other: Path) -> TestReport | None:
    """In a process of its own, since nothing has checked the other file. None is a crash."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), faulthandler.disable) as pool:
        try:
            return pool.submit(reference.against, other).result()
        except BrokenProcessPool:
            return None


class _WholeFunction(Reference):
    """The reference is the file as it is built, so its macros and extents have their values."""

    def __init__(self, kernel: CKernel, fp: FpMode) -> None:
        super().__init__(kernel, fp)
        self._region = _as_called(region_of(kernel))
        # For each input on which the region has an effect: what it does, and what the function did.
        self._calls: list[tuple[set[str], set[str], Outcome]] = []

    def against(self, other: Path) -> TestReport:
        report = self.compare(self._load(other), self._fp, 1)
        if report.doubt or self._reaches_region():
            return report
        doubt = (
            f"`{self._source.name}` does not seem to reach its loops on generated inputs; "
            "move them to a function of their own"
        )
        return replace(report, doubt=doubt)

    def _reaches_region(self) -> bool:
        """An early return, as after a check of the arguments, is the same in any two versions."""
        signature, operands = self._region.signature, self._region.operands
        passed = {each.name for each in signature.parameters}
        visible = {n for n, each in operands.items() if each.route and each.variable in passed}
        due = {name for names, _, _ in self._calls for name in names}
        if due := due & (visible | set(signature.globals)):
            # A check that two sizes are equal lets small ones through by chance.
            in_largest = self._calls[-1][1]
            return due <= {n for _, names, _ in self._calls for n in names} and bool(
                due & in_largest
            )
        results = [
            each.values.get("the result", np.empty(0)).tobytes() for _, _, each in self._calls
        ]
        return len(results) < 3 or len(set(results)) > 1

    @cached_property
    def _whole(self) -> Function:
        return self._load(Path(self._source.place.file))

    def _load(self, path: Path) -> Function:
        return _function(self._region, path, self._fp)

    def _sizings(self, tile: int) -> Iterator[Sizing]:
        rng, fixed = random.Random(0), self._region.defaults
        seen: list[dict[str, int]] = []
        for scale in _SCALES:
            found = self.sizer.around(rng, dict.fromkeys(self.sizer.knobs, scale), fixed)
            if found and found.knobs not in seen and (not seen or found.within(_MOST_WORK)):
                seen.append(found.knobs)
                yield found

    def _expected(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        modelled = observe(self._compiled_defensively, inputs)
        if modelled.refused:
            return modelled
        outcome = observe(self._whole, inputs, self.leads)
        if not outcome.refused and (due := _changed(inputs, modelled)):
            self._calls.append((due, _changed(inputs, outcome), outcome))
        return outcome


class _EvenFunction(_WholeFunction):
    """One value for all sizes and unused numbers passes most checks of shapes and flags."""

    def __init__(self, kernel: CKernel, fp: FpMode) -> None:
        super().__init__(kernel, fp)
        # The harness reads it at each call.
        self._value = np.zeros((), np.int64)

    def _load(self, path: Path) -> Function:
        return _function(self._region, path, self._fp, self._value)

    def _sizings(self, tile: int) -> Iterator[Sizing]:
        for value in _EVEN_SIZES:
            found = self.sizer.near(dict.fromkeys(self.sizer.knobs, value), self._region.defaults)
            if found and found.within(_MOST_WORK):
                self._value[()] = value
                yield found


def _changed(inputs: Inputs, outcome: Outcome) -> set[str]:
    return {name for name, (cells, _) in evidence(inputs, outcome).items() if cells}


def _as_called(region: Region) -> Region:
    """With each input where the caller has it, since a call's arrays are sized by the region."""
    program, signature = region.program, region.signature
    parameters = {each.name for each in signature.parameters}
    operands = {name: signature.copies.get(name, each) for name, each in region.operands.items()}
    homes = Counter((each.variable, each.route) for each in operands.values())
    for name in (n for n in program.parameters if n in operands and n not in signature.allocated):
        operand = operands[name]
        is_own = operand.is_automatic and operand.variable not in parameters
        is_size = name not in program.array and name not in region.defaults
        is_unknown = is_own and (is_size or Subscript.POINTER in operand.route)
        if is_unknown or (name in signature.copies and homes[operand.variable, operand.route] > 1):
            variable = region.operands[name].variable
            message = f"`{program.name}` sets `{variable}` before the region, so inputs cannot be"
            advice = "move the loops to a function of their own"
            raise SourceError(f"{message} generated for it; {advice}", program.place)
    return replace(region, operands=operands)


def _function(
    region: Region, path: Path, fp: FpMode, spare: NDArray[np.int64] | None = None
) -> Function:
    """The function of the region's name in a file, called like the region's program.

    The numbers that the region does not use get the value that `spare` has at the call.
    """
    harness, signature, program = Harness(region), region.signature, region.program
    body, copied = [], []
    for parameter in signature.parameters:
        variable, operands = parameter.name, harness.operands_of(parameter.name)
        body.append(f"{parameter.declaration} = {{0}};")
        names = [name for name in operands if name in program.parameters]
        argument = names[0] if names else parameter.argument
        if argument and (not names or _lies_alike(region, argument)):
            body.append(f"{variable} = {harness.given(argument)};")
        else:
            body += [line for name in names for line in harness.fill(name)]
            copied += [name for name in names if operands[name].route]
        if spare is not None and parameter.spare:
            value = f"*(long long *){harness.address_of(spare)}"
            body += [line for each in parameter.spare for line in harness.assign(each, value)]
    for name in signature.globals:
        body += harness.fill(name)
        copied.append(name)
    call = f"{program.name}({', '.join(each.name for each in signature.parameters)});"
    result = None if signature.result is None else np.zeros((), signature.result.numpy)
    if result is not None:
        call = f"*(__typeof__({call[:-1]}) *){harness.address_of(result)} = {call}"
    body += [call, *(line for name in copied for line in harness.read_back(name))]
    source = toolchain.run([*_command(region, fp), "-E", "-P", "-x", "c", str(path.absolute())])
    if not re.search(rf"\b{re.escape(program.name)}\s*\(", source):
        raise SourceError(f"the file has no function `{program.name}`", Place(str(path), 1))
    compiled = harness.load([source], body, fp, _ALONE)

    def run(*args: Any) -> Any:
        compiled(*args)
        return None if result is None else result.copy()

    return run


def _lies_alike(region: Region, name: str) -> bool:
    """Whether an argument's rows are as long as the function's declaration says."""
    sizes = region.program.sizes
    own = [s.name for s in sizes if isinstance(s.value, Extent) and s.value.array == name]
    return is_plain(region.operands[name]) and all(each in region.defaults for each in own)


def _command(region: Region, fp: FpMode) -> list[str]:
    folder = Path(region.program.place.file).absolute().parent
    return [*toolchain.compiler().command, *toolchain.flags(fp), *region.flags, f"-I{folder}", "-w"]


def _compare_output(region: Region, own: Path, other: Path, fp: FpMode) -> str:
    place = region.program.place
    with tempfile.TemporaryDirectory() as folder:
        binaries = [Path(folder, name) for name in ("original", "other")]
        for path, binary in zip((own, other), binaries, strict=True):
            toolchain.run([*_command(region, fp), str(path.absolute()), "-lm", "-o", str(binary)])
        expected, actual = (_printed(binary) for binary in binaries)
        if expected != actual and _printed(binaries[0]) != expected:
            message = "the region is in `main`, and the program prints something else in each run"
            raise SourceError(f"{message}: move the region to a function of its own", place)
    if len(expected) == 1:
        message = "the region is in `main`, and the program prints nothing that could be compared"
        raise SourceError(message, place)
    for number, (want, got) in enumerate(zip_longest(expected, actual, fillvalue=""), 1):
        if want != got:
            raise Mismatch(f"line {number} of what {other} prints is {got!r}, not {want!r}", place)
    return f"both programs print the same {len(expected) - 1} lines"


def _printed(binary: Path) -> list[str]:
    """Its lines of output, and then how it ended."""
    done = subprocess.run(
        [binary], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    return [*(done.stdout + done.stderr).splitlines(), f"exit status {done.returncode}"]
