"""Compare a C file with another version of it, which may hold any C at all.

The function around the region is called in both, on generated inputs. Where that function is
`main`, the two programs are run and what they print is compared.
"""

from __future__ import annotations

import random
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import Mismatch, NotApplicable, Place, SourceError
from loopwright.ir.frozen import cached_property
from loopwright.ir.program import Extent
from loopwright.ir.region import Region, Subscript
from loopwright.ir.types import FpMode
from loopwright.runtime import toolchain
from loopwright.testing import shapes, thresholds
from loopwright.testing.apart import Death, run_forked
from loopwright.testing.c_harness import Harness, Probe, is_plain
from loopwright.testing.c_programs import Printout, compare_programs
from loopwright.testing.c_reference import TRAPS, libraries
from loopwright.testing.difftest import COMPILED_WORK, Function, Original
from loopwright.testing.inputs import Inputs
from loopwright.testing.outcome import Outcome, computed
from loopwright.testing.sizes import Sizing
from loopwright.testing.tally import TestReport

_SCALES = (1, 3, 9, 40, 150)
# A size that suits code which wants a multiple of its vectors.
_ROUND = 64
_EVEN_SIZES = (1, 2, 7, 16, 37, 64)
# A check that two sizes are equal lets smaller calls through by chance.
_TELLING_WORK = 100
# What the function does not reach is dropped, so that what only `main` calls need not be there.
_ALONE = ("-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")


def compare_files(
    kernel: Kernel, other: Path, fp: FpMode, sizes: Mapping[str, int] = {}
) -> TestReport | Printout:
    """What the comparison has shown. It raises Mismatch on a difference."""
    assert isinstance(kernel, CKernel)
    region = region_of(kernel)
    place = region.program.place
    if not other.is_file():
        raise SourceError("there is no such file", Place(str(other)))
    for name, value in sizes.items():
        if region.defaults.get(name, value) != value:
            message = f"{name} is {region.defaults[name]} as the files are built; set it with -D"
            raise NotApplicable(message, place)
    if region.program.name == "main":
        if sizes:
            raise NotApplicable("the region is in `main`, which chooses its own sizes", place)
        return compare_programs(_command(region, fp), place, other)
    report = WholeFunction(kernel, fp).against(other, sizes)
    if report.doubt and not report.unfinished:
        even = _EvenFunction(kernel, fp).against(other, sizes)
        if not even.doubt:
            return replace(even, note="with all sizes and unused numbers equal")
    return report


class WholeFunction(Original):
    """The reference is the file as it is built, so its macros and extents have their values."""

    def __init__(self, kernel: CKernel, fp: FpMode) -> None:
        super().__init__(kernel, fp)
        self._region, self._own = _as_called(region_of(kernel)), Path(self._source.place.file)
        # For each input on which the region has an effect: its work, what it changes, what the
        # function changed, and what that returned.
        self._calls: list[tuple[int, set[str], set[str], bytes]] = []

    def against(self, other: Path, sizes: Mapping[str, int]) -> TestReport:
        self._require_loads(other)
        flags = (*self._region.flags, f"-I{self._own.absolute().parent}")
        own, theirs = (thresholds.in_file(path, flags) for path in (self._own, other))
        # What the other file brings comes first, and what the small sizes pass anyway comes last.
        marks = sorted({*theirs, *own, _ROUND}, key=lambda n: (n < _ROUND, n in own, n))
        report = self.compare(self._load(other), self._fp, 1, marks, sizes)
        if report.unfinished or self.reaches_region():
            return report
        doubt = (
            f"`{self._source.name}` does not seem to reach its loops on generated inputs; "
            "move them to a function of their own"
        )
        return replace(report, doubt=doubt)

    def _require_loads(self, other: Path) -> None:
        """A file's constructors run when it is loaded."""
        for path, error in ((self._own, SourceError), (other, Mismatch)):
            try:
                run_forked(lambda: bool(self._load(path)))  # noqa: B023
            except Death as death:
                if not death.crashed:
                    raise
                raise error(f"it crashes as it is loaded ({death.how})", Place(str(path))) from None

    def reaches_region(self) -> bool:
        """An early return, as after a check of the arguments, is the same in any two versions."""
        signature, operands = self._region.signature, self._region.operands
        passed = {each.name for each in signature.parameters}
        visible = {n for n, each in operands.items() if each.route and each.variable in passed}
        due = {name for _, names, _, _ in self._calls for name in names}
        if due := due & (visible | set(signature.globals)):
            telling = min(_TELLING_WORK, max(work for work, *_ in self._calls))
            changed = [(work, due & names) for work, _, names, _ in self._calls]
            return due <= {name for _, names in changed for name in names} and any(
                names for work, names in changed if work >= telling
            )
        results = [result for *_, result in self._calls]
        return len(results) < 3 or len(set(results)) > 1

    @cached_property
    def compiled(self) -> Function:
        return self._load(self._own)

    @cached_property
    def _trapping(self) -> Function:
        return self._load(self._own, TRAPS)

    def _load(self, path: Path, flags: Sequence[str] = ()) -> Function:
        return _function(self._region, path, self._fp, flags)

    def timed(self, text: bytes | None, probe: Probe) -> Function:
        """The function as it is in another text of the file, or in its own."""
        if text is None:
            return _function(self._region, self._own, self._fp, (), probe=probe)
        with tempfile.TemporaryDirectory(prefix="loopwright-") as folder:
            (path := Path(folder, self._own.name)).write_bytes(text)
            flags = libraries(text.decode(errors="replace"))
            return _function(self._region, path, self._fp, flags, probe=probe)

    @property
    def fixed(self) -> Mapping[str, int]:
        return self._region.defaults

    def _sizings(self, tile: int, marks: Sequence[int] | None) -> Iterator[Sizing]:
        rng = random.Random(0)
        for value in (0, 1):
            if found := self.sizer.near(dict.fromkeys(self.sizer.knobs, value), self.fixed):
                yield found
        for scale in _SCALES:
            found = self.sizer.around(rng, dict.fromkeys(self.sizer.knobs, scale), self.fixed)
            if found and found.within(COMPILED_WORK):
                yield found
        yield from self._large(marks)

    def _large(self, marks: Sequence[int] | None) -> Iterator[Sizing]:
        """They are dear, so there are none if the small ones did not get as far as the loops."""
        if marks is not None and self.reaches_region():
            large = shapes.Shapes(self.sizer, self.size_names, self.fixed, shapes.FOR_ANY_C)
            yield from large.all(marks)

    def _expected(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        modelled = self._modelled(sizing, inputs)
        if modelled.refused:
            return modelled
        outcome = replace(self._original(self.compiled, sizing, inputs), coverage=modelled.coverage)
        if not outcome.refused and (due := _changed(inputs, modelled)):
            result = outcome.values.get("the result", np.empty(0)).tobytes()
            self._calls.append((sizing.work, due, _changed(inputs, outcome), result))
        return outcome


class _EvenFunction(WholeFunction):
    """One value for all sizes and unused numbers passes most checks of shapes and flags."""

    def __init__(self, kernel: CKernel, fp: FpMode) -> None:
        super().__init__(kernel, fp)
        # The harness reads it at each call.
        self._value = np.zeros((), np.int64)

    def _load(self, path: Path, flags: Sequence[str] = ()) -> Function:
        return _function(self._region, path, self._fp, flags, self._value)

    def _sizings(self, tile: int, marks: Sequence[int] | None) -> Iterator[Sizing]:
        for value in chain(_EVEN_SIZES, map(self._common, self._large(marks))):
            found = self.sizer.near(dict.fromkeys(self.sizer.knobs, value), self.fixed)
            if found and found.within(COMPILED_WORK):
                yield found

    def _common(self, sizing: Sizing) -> int:
        free = (value for name, value in self.named(sizing).items() if name not in self.fixed)
        return min(free, default=max(sizing.knobs.values(), default=1))

    def _expected(self, sizing: Sizing, inputs: Inputs) -> Outcome:
        self._value[()] = self._common(sizing)
        return super()._expected(sizing, inputs)


def _changed(inputs: Inputs, outcome: Outcome) -> set[str]:
    return {name for name, new in computed(inputs, outcome).items() if new.size}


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
    region: Region,
    path: Path,
    fp: FpMode,
    flags: Sequence[str],
    spare: NDArray[np.int64] | None = None,
    probe: Probe | None = None,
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
    body += harness.timed(probe, [call])
    body += [line for name in copied for line in harness.read_back(name)]
    source = toolchain.run([*_command(region, fp), "-E", "-P", "-x", "c", str(path.absolute())])
    if not re.search(rf"\b{re.escape(program.name)}\s*\(", source):
        raise SourceError(f"the file has no function `{program.name}`", Place(str(path), 1))
    compiled = harness.load([source], body, fp, (*_ALONE, *flags))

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
