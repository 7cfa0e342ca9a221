"""`opt --prove`: an output is what its input is, or else it is said why that is not known."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from loopwright.frontend.c.declarations import Scanner
from loopwright.frontend.c.generated import Generated, generated_blocks, helper_sections
from loopwright.frontend.c.tokens import SourceFile
from loopwright.ir.affine import TRUE
from loopwright.ir.compiler import compiler_command
from loopwright.ir.errors import Place, SourceError, UnprovenSchedule
from loopwright.ir.printer import format_condition
from loopwright.ir.process import deep
from loopwright.ir.program import Program
from loopwright.ir.region import Region
from loopwright.ir.types import FpMode
from loopwright.poly.budget import job
from loopwright.poly.spaces import affordable
from loopwright.prover import wording
from loopwright.prover.attempts import WORK
from loopwright.prover.check.doubts import Doubt
from loopwright.prover.check.safety import check_demands, valid_calls
from loopwright.prover.output.blocks import BlockReader
from loopwright.prover.output.equality import require_equal
from loopwright.prover.output.function import KernelReader, read_kernel, unchecked
from loopwright.prover.output.guards import GuardReader
from loopwright.prover.output.overlap import require_apart
from loopwright.prover.output.paths import Choices, each_path
from loopwright.prover.output.sources import BlockSource, OutputUnit
from loopwright.prover.output.text import require_only_additions
from loopwright.prover.reading.source import CSource
from loopwright.prover.reading.state import Lessons
from loopwright.prover.routine import Routine

_Reader = TypeVar("_Reader", bound=GuardReader)
_LIMIT = re.compile(r"no size\s+(?:\*\s+)?exceeds\s+(?:\*\s+)?2\*\*(\d+)")


class Outcome(NamedTuple):
    """For one region or kernel: how many versions were proved, given what; or why not all were."""

    place: Place
    versions: int = 0
    assumptions: tuple[str, ...] = ()
    obstacle: UnprovenSchedule | None = None

    def __str__(self) -> str:
        if self.obstacle is None:
            versions = f", in each of its {self.versions} versions" * (self.versions > 1)
            given = "".join(f"\n  assuming that {each}" for each in self.assumptions)
            return f"{self.place}: proved: the output is equal to this{versions}{given}"
        at, reason = self.obstacle.place, self.obstacle.message
        spot = f"{Path(at.file).name}:{at.line}" if at and at.line else ""
        return f"{self.place}: unproven: {reason}" + f", at {spot}" * (spot not in reason)


@deep
def prove_blocks(
    regions: Sequence[Region], output: bytes, fp: FpMode, title: str = "output.c"
) -> list[Outcome]:
    """The `regions` are those of one file that have become blocks. Of each only this is used: where
    it is, how the file is built, and which variables are dead after it.

    An obstacle's place is in the output, which is called `title` and is read in the input's folder.
    """
    if not regions:
        return []
    regions = sorted(regions, key=lambda each: each.start)
    name = regions[0].program.place.file
    before = SourceFile(name, regions[0].text)
    after = SourceFile(str(Path(name).with_name(title)), output.decode(errors="surrogateescape"))
    try:
        with _explained():
            require_only_additions(before, after)
            blocks = _blocks_of(regions, before, after)
            offsets = [at for each in blocks for at in (each.start, *each.code, each.stop)]
            read = OutputUnit.of(after, regions[0].command, regions[0].flags, offsets)
            scanner = Scanner(read.unit.tokens)
            _require_own_names(scanner, after)
    except UnprovenSchedule as obstacle:
        return [Outcome(each.program.place, obstacle=obstacle) for each in regions]

    def prove(region: Region, block: Generated) -> tuple[int, list[str]]:
        start, first, last, stop = (read.marks[at] for at in (block.start, *block.code, block.stop))
        source = BlockSource(read.unit, scanner, range(start, stop), range(first, last))
        return _prove_block(source, read, _dead(region), fp)

    pairs = zip(regions, blocks, strict=True)
    return [_outcome(each[0].program.place, partial(prove, *each)) for each in pairs]


@deep
def prove_function(program: Program, text: str, fp: FpMode, title: str = "output.c") -> Outcome:
    """`program` is a Python kernel's own, before any step."""
    return _outcome(program.place, partial(_prove_function, program, SourceFile(title, text), fp))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Doubt as doubt:
        raise UnprovenSchedule(wording.reason(doubt), doubt.new) from None
    except SourceError as error:
        raise UnprovenSchedule(error.message, error.place) from None
    except RecursionError:
        raise UnprovenSchedule("the code is nested too deeply") from None


def _outcome(place: Place, prove: Callable[[], tuple[int, list[str]]]) -> Outcome:
    try:
        with _explained(), job(afresh=False):
            versions, assumptions = prove()
    except UnprovenSchedule as obstacle:
        return Outcome(place, obstacle=obstacle)
    return Outcome(place, versions, tuple(assumptions))


def _blocks_of(regions: Sequence[Region], before: SourceFile, after: SourceFile) -> list[Generated]:
    """Any other block must be one that the input has too."""
    kept = [
        (each.start, before.text[each.start : each.stop])
        for each in generated_blocks(before)
        if not any(region.start <= each.start < region.stop for region in regions)
    ]
    expected = sorted([*kept, *((each.start, None) for each in regions)], key=lambda each: each[0])
    blocks = list(generated_blocks(after))
    texts = [after.text[each.start : each.stop] for each in blocks]
    if len(blocks) != len(expected) or any(
        e[1] not in (None, t) for e, t in zip(expected, texts, strict=True)
    ):
        raise UnprovenSchedule("the blocks are not one for each region", Place(after.name))
    return [block for block, (_, text) in zip(blocks, expected, strict=True) if text is None]


def _require_own_names(scanner: Scanner, source: SourceFile) -> None:
    """A helper must not stand in for something of the user's."""
    for start, stop in helper_sections(source):
        lines = range(source.line_of(start), source.line_of(stop))
        for name, each in scanner.file_scope.names.items():
            token = scanner.tokens[each.position]
            if token.file == source.name and token.line in lines and not re.match(r"lw\d*_", name):
                raise UnprovenSchedule(
                    f"the helpers declare `{name}`", Place(token.file, token.line)
                )


def _dead(region: Region) -> set[str]:
    """The names whose values the front end has found no use of after the region."""
    program, operands = region.program, region.operands
    # A number that the program only reads may still be a counter that the text assigns.
    kept = (name for name in program.parameters if name in operands)
    live = {operands[n].variable for n in kept if n in program.written or operands[n].route}
    live |= {each.variable for each in region.finals} | {each.variable for each in region.pointers}
    return {*region.names} - live - region.exports.keys()


def _reader(
    kind: type[_Reader], source: CSource, read: OutputUnit, lessons: Lessons, choices: Choices
) -> _Reader:
    reader = kind(source, lessons, 1, lambda _: True)
    reader.helpers, reader.intrinsics = read.helpers.names, read.formulas
    reader.choices, reader.apart = choices, []
    return reader


def _prove_block(
    source: BlockSource, read: OutputUnit, dead: Collection[str], fp: FpMode
) -> tuple[int, list[str]]:
    def reading(lessons: Lessons, original: Routine | None, choices: Choices) -> BlockReader:
        reader = _reader(BlockReader, source, read, lessons, choices)
        reader.dead, reader.is_original = dead, original is None
        reader.read(original)
        return reader

    with affordable(WORK):
        (first,) = each_path(partial(reading, Lessons(), None))
        original = first.finished()
        paths = each_path(partial(reading, Lessons(), original))
    versions = 0
    for path in paths:
        new = path.finished()
        old = replace(original, facts=new.facts)
        if path.has_fallen_back:
            if new.demands:
                with affordable(WORK):
                    # What the original needs is no concern of a call that runs it as it is.
                    check_demands(
                        replace(old, actions=[], demands=[]),
                        new,
                        valid_calls(replace(old, actions=[]), new),
                        1,
                    )
            continue
        with affordable(WORK):
            require_apart(old, path, require_equal(old, new, fp))
        versions += 1
    trusted = sorted(
        e.name
        for e in source.variables
        if e.name in first.discarded and source.is_named_elsewhere(e)
    )
    names = ", ".join(f"`{name}`" for name in trusted)
    return versions, [f"later code does not read what the region leaves in {names}"] * bool(names)


def _prove_function(program: Program, output: SourceFile, fp: FpMode) -> tuple[int, list[str]]:
    # The comment only says which sizes to try. What is proved is said with the outcome.
    bits = int(found[1]) if (found := _LIMIT.search(output.text)) else 62
    read = OutputUnit.of(output, (*compiler_command(), "-fopenmp"), ())
    scanner = Scanner(read.unit.tokens)
    public = [each for each in scanner.functions if "static" not in each.storage]
    public = [
        each for each in public if scanner.tokens[each.position].file == read.unit.source.name
    ]
    if len(public) != 1:
        raise UnprovenSchedule("the file does not define just one kernel")
    source, original, lessons = (
        CSource(read.unit, scanner, public[0]),
        read_kernel(program, 2**bits),
        Lessons(),
    )

    def reading(choices: Choices) -> tuple[KernelReader, int]:
        reader = _reader(KernelReader, source, read, lessons, choices)
        return reader, reader.read(program, original, 2**bits)

    with affordable(WORK):
        paths = each_path(reading)
    versions = 0
    for path, status in paths:
        new = path.finished()
        if path.is_starved and status == -1 and not any(map(new.outlives, new.writers)):
            continue
        if status:
            raise UnprovenSchedule(f"it may return {status}", source.place)
        with affordable(WORK):
            require_equal(replace(original.routine, facts=new.facts), new, fp)
        versions += 1
    assumed = [
        "the call is one that the kernel takes, and no array that is written overlaps another",
        f"no size exceeds 2**{bits}",
    ]
    if (safe := unchecked(program)) != TRUE:
        assumed.append(f"no check of a subscript can fail: {format_condition(safe)}")
    return versions, assumed
