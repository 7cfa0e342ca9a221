"""A C region's own text, compiled: the reference that owes nothing to our reading of it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loopwright.emit.dialect import EmbeddedDialect
from loopwright.emit.names import prefixes
from loopwright.emit.region_block import replacement
from loopwright.emit.text import braced
from loopwright.frontend.c.kernel import CKernel, region_of
from loopwright.frontend.c.operators import limits
from loopwright.frontend.kernel import Kernel
from loopwright.ir.affine import Condition, all_of, var
from loopwright.ir.program import Program
from loopwright.ir.region import BakedFacts, Region, Subscript
from loopwright.ir.types import FpMode
from loopwright.runtime import blas
from loopwright.testing.c_harness import Harness, Probe, is_plain

# These need no library at run time.
TRAPS = (
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow,shift-exponent,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
)
_CLAUSE = re.compile(r"(private|reduction) ?\(([^)]*)\)")


def original(
    kernel: Kernel,
    fp: FpMode,
    *,
    optimised: bool = False,
    flags: tuple[str, ...] = (),
    probe: Probe | None = None,
) -> Callable[..., Any]:
    """The user's text, called like the kernel's compiled program.

    It is `optimised` for timing. For results it is not, since gcc 12's vectoriser can lose the
    rounding in `(double)(float)x`.
    """
    assert isinstance(kernel, CKernel)
    region = region_of(kernel)
    flags = flags if optimised else ("-O1", *flags)
    return _compiled(region, Harness(region), region.excerpt.text, fp, flags, probe)


def representable(kernel: Kernel) -> Condition:
    """That each size fits the type of its variable."""
    assert isinstance(kernel, CKernel)
    region = region_of(kernel)
    types = {name: each.dtype for name, each in region.operands.items() if each.dtype.is_integer}
    ranges = {s.name: limits(types[s.name]) for s in region.program.sizes if s.name in types}
    return all_of((var(n) >= low) & (var(n) <= high) for n, (low, high) in ranges.items())


def has_reduction(kernel: Kernel) -> bool:
    """Whether the user's OpenMP leaves the order of some sum open."""
    assert isinstance(kernel, CKernel)
    return any(kind == "reduction" for kind, _ in _clauses(region_of(kernel).excerpt.text))


def _clauses(text: str) -> list[tuple[str, str]]:
    """The kind and the list of each clause that gives threads their own copy of a variable."""
    pragmas = re.findall(r"#pragma omp .*", text)
    return [clause for pragma in pragmas for clause in _CLAUSE.findall(pragma)]


def spliced(
    kernel: Kernel, scheduled: Program, fp: FpMode, probe: Probe | None = None
) -> Callable[..., Any]:
    """The block that `opt` would put in the region's place, with its tests and the original."""
    assert isinstance(kernel, CKernel)
    region = region_of(kernel)
    harness = Harness(region)
    text = f"{harness.falling_back(probe)}\n{region.excerpt.text}"
    dialect = EmbeddedDialect(next(prefixes(region.reserved)), may_fuse=fp != "strict")
    if region.obstacle is None:
        # The harness gives the variables types that suit any size, and has no macros.
        # It has the block's own variables too, and must not be left.
        bare = replace(region, baked=BakedFacts(), results={}, departures=(), distances=())
        lines = replacement(bare, scheduled, dialect, fp=fp)
        text = "\n".join(text if line is None else line for line in lines)
    return _compiled(region, harness, text, fp, libraries(text), probe, dialect.definitions())


def libraries(text: str) -> tuple[str, ...]:
    """The flags that link what `opt`'s output calls."""
    return blas.wheel_flags() if "cblas_" in text else ()


def _compiled(
    region: Region,
    harness: Harness,
    text: str,
    fp: FpMode,
    flags: tuple[str, ...],
    probe: Probe | None,
    helpers: Sequence[str] = (),
) -> Callable[..., Any]:
    excerpt = region.excerpt
    before = list(helpers)
    body: list[str] = []
    copied = []
    private = {name for _, names in _clauses(excerpt.text) for name in re.findall(r"\w+", names)}
    for entries, is_shared in ((excerpt.file_scope, True), (excerpt.local_scope, False)):
        for entry in entries:
            if entry not in excerpt.declarations:
                (before if is_shared else body).append(entry)
                continue
            operands = harness.operands_of(entry)
            first = next(iter(operands), None)
            plain = first if first and is_plain(operands[first]) else None
            # Were it a pointer, each thread would get a copy of that, and not of the array.
            is_copied = entry in private and plain and operands[plain].route[0] is Subscript.ARRAY
            if plain and not is_copied and (not is_shared or len(operands[plain].ranks) == 1):
                declaration, value = harness.pointer(plain)
                start = [f"{entry} = {value};"]
            else:
                declaration = excerpt.declarations[entry]
                if plain and is_copied and not is_shared:
                    declaration = harness.array(plain)
                start = [f"__builtin_memset((void *)&{entry}, 0, sizeof {entry});"]
                start += [f"{entry} = {excerpt.values[entry]};"] if entry in excerpt.values else []
                names = [name for name in operands if name in region.program.parameters]
                start += [line for name in names for line in harness.fill(name)]
                copied += names
            before += [f"static {declaration};"] * is_shared
            body += [f"{declaration};"] * (not is_shared) + start
    constants = [
        f"const {operand.c_type} {operand.variable} = {harness.given(name)};"
        for name, operand in region.operands.items()
        if operand.variable in excerpt.constants
    ]
    copied += [n for v in (*region.exports, *region.results) for n in harness.operands_of(v)]
    opening, closing = _pointers(region, harness)
    body += [f"{c_type} {name} = 0;" for name, c_type in region.results.items()]
    body += [
        line
        for v in region.results
        for n in harness.operands_of(v)
        if n in region.program.parameters
        for line in harness.fill(n)
    ]
    after = [line for name in copied for line in harness.read_back(name)]
    return harness.load(
        before,
        [
            *body,
            *braced(
                "",
                [
                    *constants,
                    *braced("", [*opening, *harness.timed(probe, [text]), *closing, *after]),
                ],
            ),
        ],
        fp,
        flags,
    )


def _pointers(region: Region, harness: Harness) -> tuple[list[str], list[str]]:
    """Lines for before and after the text, since the program has integers for its pointers."""
    before, after = [], []
    for each in region.distances:
        size = harness.given(each.size) if each.size in region.program.parameters else 0
        before.append(f"long long {each.size} = {size};")
        before.append(f"{each.pointer} = (void *)({each.anchor} + {each.size});")
    for pointer in region.pointers:
        after.append(f"{pointer.offset} = 1LL << 62;")
        for number, array in pointer.arrays:
            name, start = pointer.variable, f"lwh_{pointer.offset}_{number}"
            before.append(f"const char *{start} = (const char *){array};")
            offset = f"((const char *){name} - {start}) / (long long)sizeof *{name}"
            # It is in the nearest array that starts no more than a little after it.
            nearer = f"(unsigned long long)({offset} + 8) < {pointer.offset} + 8ull"
            is_only = pointer.choice is None
            choice = [] if is_only else [f"{pointer.choice} = {number};"]
            after += braced(
                "" if is_only else f"if ({nearer})", [f"{pointer.offset} = {offset};", *choice]
            )
    # The results are read back through the pointers as they were.
    for number, text in enumerate(dict.fromkeys(_first_pointers(region))):
        before.append(f"void *const lwh_kept{number} = (void *){text};")
        after.append(f"*(void **)&{text} = lwh_kept{number};")
    for optional in region.presences:
        if optional.size in region.program.parameters:
            before.append(f"if ({harness.given(optional.size)} <= 0) {optional.pointer} = 0;")
    return before, after


def _first_pointers(region: Region) -> Iterator[str]:
    """Those on the way to what the region writes, up to the first that has a subscript."""
    for name in region.program.parameters:
        if name in region.program.written:
            operand = region.operands[name]
            steps = (at for at, step in enumerate(operand.route) if isinstance(step, Subscript))
            for at, rank in zip(steps, operand.ranks, strict=True):
                if operand.route[at] is Subscript.POINTER:
                    yield operand.spelled([], at)
                if rank:
                    break
