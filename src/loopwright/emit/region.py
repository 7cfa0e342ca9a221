"""A C file with each region replaced by one block: tests, the new loops, and the original.

The original runs wherever something that the new loops rely on does not hold.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count

from loopwright.emit.body import emit_block
from loopwright.emit.choice import spell_when
from loopwright.emit.indices import Indices, spell_affine, spell_condition
from loopwright.emit.names import comment_lines, identifiers, legal
from loopwright.emit.overflow import size_limit
from loopwright.emit.region_asserts import assertions
from loopwright.emit.region_overlap import Overlap
from loopwright.emit.region_strides import strides
from loopwright.emit.region_team import in_users_team
from loopwright.emit.text import Text, braced, branches
from loopwright.ir.affine import TRUE, Affine, Condition, conjuncts, var
from loopwright.ir.expr import Access, Index, walk
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Program, Size, Version
from loopwright.ir.region import (
    FARTHEST,
    TITLE,
    Distance,
    FinalValue,
    Footprint,
    Operand,
    Region,
    Subscript,
)
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Leaf
from loopwright.ir.types import FpMode, i64


def rewrite(regions: Sequence[tuple[Region, Program, str]], fp: FpMode = "strict") -> bytes:
    """The file, given for each of its regions the scheduled program and the steps that made it."""
    text = regions[0][0].text
    newline = found[0] if (found := re.search(r"\r\n|\r|\n", text)) else "\n"
    for region, program, log in sorted(regions, key=lambda each: -each[0].start):
        if region.obstacle is None:
            opening, closing = region.around
            lines = [*opening, *replacement(region, program, log, fp), *closing]
            block = _indented(lines, region, newline)
            text = text[: region.start] + block + text[region.stop :]
    return text.encode(errors="surrogateescape")


def replacement(
    region: Region, program: Program, log: str = "", fp: FpMode = "strict"
) -> list[str | None]:
    """The lines that stand for a region. None is where its original text goes."""
    writer = _Writer(region, program, fp)
    p = writer.prefix
    exported = {name: f"{p}out_{legal(name)}" for name in region.exports}
    before = [
        *comment_lines(f"{TITLE}\n\n{log}".strip()),
        *assertions(region.baked, p),
        *(f"{region.exports[name]} *const {out} = &{name};" for name, out in exported.items()),
        f"int {p}ok = {' && '.join(region.baked.checks) or 1};",
        *(line for each in region.distances for line in _distance(each, p)),
        *(
            f"int {each.size} = {each.pointer} != 0; (void){each.size};"
            for each in region.presences
        ),
        *(f"{c_type} {name} = 0;" for name, c_type in region.results.items()),
        *in_users_team(region, p, writer.attempt()),
        *(f"if ({p}ok && {d.variable} == {d.number}) {d.statement}" for d in region.departures),
        f"if (!{p}ok) {{",
    ]
    after = [*(f"  *{out} = {name};" for name, out in exported.items()), "}"]
    declarations = [f"{c_type} {name} = 0;" for name, c_type in region.exports.items()]
    return [*declarations, *braced("", before)[:-1], None, *braced("", after)[1:]]


def _distance(distance: Distance, prefix: str) -> list[str]:
    """As integers, since the source may not get as far as comparing the two."""
    size, width = distance.size, f"(long long)sizeof *{distance.pointer}"
    addresses = (f"(__UINTPTR_TYPE__){each}" for each in (distance.pointer, distance.anchor))
    return [
        f"long long {size} = (long long)({' - '.join(addresses)});",
        f"{prefix}ok &= {size} % {width} == 0;",
        f"{size} /= {width};",
    ]


def _indented(lines: list[str | None], region: Region, newline: str) -> str:
    """As deep as the region's first line of code."""
    text, original = region.text, region.original
    line_start = max(text.rfind(each, 0, region.start) for each in "\r\n") + 1
    margin = re.search(r"^[ \t]*(?=[^\s#])", text[line_start : region.stop], re.MULTILINE)
    indent = margin[0] if margin else ""
    # A function's statements are replaced from the first one's first letter, and pragmas by lines.
    is_inline = region.start > line_start
    kept = indent * is_inline + re.sub(r"(\r\n|\r|\n)[ \t]*\Z", "", original)
    rows = [kept if line is None else (indent + line).rstrip() for line in lines]
    block = newline.join(rows)
    block += newline * text.endswith(("\r", "\n"), 0, region.stop)
    return block.lstrip() if is_inline else block


class _Writer:
    def __init__(self, region: Region, program: Program, fp: FpMode) -> None:
        self._region, self._program, self._fp = region, program.variants[-1], fp
        self._versions = list(program.versions)
        self._taken = {*region.macros, *region.names}
        prefixes = (f"lw{number or ''}_" for number in count())
        self.prefix = next(
            each for each in prefixes if not any(n.lower().startswith(each) for n in self._taken)
        )
        self._ok = f"{self.prefix}ok"
        self._names: dict[str, str] = {}
        for size in program.sizes:
            self._name(size.name)
        # The true value of each size that is an array's offset.
        offsets = (each.offset for each in region.operands.values())
        self._starts = {name: self._local(name) for name in offsets if name}
        self._limit = size_limit(program)

    def attempt(self) -> list[str]:
        """What runs the new loops if it may, and else clears `ok`."""
        region = self._region
        sizes, known = [], set()
        tests = [*conjuncts(self._program.precondition)]
        for size in self._program.sizes:
            # Whether the original reads the next size may rest on what is assumed of these.
            known.add(size.name)
            sizes += self._size(size) + self._require(*(t for t in tests if t.names <= known))
            tests = [each for each in tests if not each.names <= known]
        tests += [each.reachable for each in region.operands.values()]
        limits = [f"{self._spell(value)} <= (long long)({most})" for value, most in region.limits]
        lines = [*self._require(*dict.fromkeys(tests)), *(self._and(each) for each in limits)]
        if self._versions and self._versions[0].is_source:
            # The user's own text is that version, and needs none of the tests that follow.
            lines.append(self._and(f"!({self._when(self._versions.pop(0))})"))
        for footprint in (each for each in (region.footprint, region.surveyed) if each.conflicts):
            lines += self._survey(footprint)
            overlap = Overlap(region, footprint, self._names | self._starts, self.prefix)
            lines += braced(f"if ({self._ok})", overlap.lines())
        lines += braced(f"if ({self._ok})", self._work())
        return [*_needed(sizes, lines), *lines]

    def _name(self, name: str) -> str:
        self._names[name] = self._local(name)
        return self._names[name]

    def _local(self, name: str) -> str:
        """A name for our own copy of something, like the user's but hiding none of theirs."""
        local = fresh(f"{legal(name)}_", self._taken)
        self._taken.add(local)
        return local

    def _spell(self, value: Affine) -> str:
        return spell_affine(value, self._names)

    def _when(self, version: Version) -> Text:
        return spell_when(version.when, Indices(lambda name: Text(self._names[name])))

    def _and(self, test: str) -> str:
        return f"{self._ok} = {self._ok} && ({test});"

    def _require(self, *conditions: Condition) -> list[str]:
        return [self._and(spell_condition(c, self._names)) for c in conditions if c != TRUE]

    def _size(self, size: Size) -> list[str]:
        """A 64-bit copy, read only if the original is sure to read it too."""
        name, operands = self._names[size.name], self._region.operands
        if isinstance(size.value, Extent):
            return self._extent(name, size.name, size.value)
        if size.value is None:
            operand = operands[size.name]
            lines, value = self._require(operand.reachable), operand.spelled([])
            value = f"{self._ok} ? {value} : 0" if Subscript.POINTER in operand.route else value
            lines.append(f"const long long {name} = {value};")
            if operand.dtype.bits < 64 and self._limit >= 2**operand.dtype.bits:
                return lines
        else:
            read = [part.array for part in walk(size.value) if isinstance(part, Access)]
            lines = self._require(*(operands[each].reachable for each in dict.fromkeys(read)))
            if size.name in self._starts:
                lines.append(f"const long long {name} = 0;")
                name = self._starts[size.name]
            lines += [f"long long {name} = 0;", *self._computing(size, name)]
        return [*lines, self._and(f"{name} >= {-self._limit}LL && {name} <= {self._limit}LL")]

    def _extent(self, name: str, size: str, extent: Extent) -> list[str]:
        if (operand := self._region.operands.get(extent.array)) is None:
            return []
        steps = _steps_before(operand, extent.dimension)
        row = operand.spelled([], steps)
        if operand.route[steps] is Subscript.ARRAY:
            # Dividing by the size of a row of no elements would trap.
            is_last = steps + 1 == len(operand.route)
            value = f"sizeof {row} / sizeof {row}[0]"
            value = value if is_last else f"sizeof {row} / (sizeof {row}[0] + !sizeof {row}[0])"
        elif size in self._region.lengths:
            value = f"{self._ok} ? {self._spell(self._region.lengths[size])} : 0"
        else:
            value = f"{self._limit}LL"
        return [f"const long long {name} = {value};"]

    def _computing(self, size: Size, name: str) -> list[str]:
        """A program of one statement, so that the size is computed as its formula says."""
        source = self._program
        earlier = [Size(each.name) for each in source.sizes[: source.sizes.index(size)]]
        result = Array(fresh("result", {*source.array, *self._names}), i64, (), "argument")
        value = Index(var(size.name))
        statement = Statement("S0", (), TRUE, Access(result.name, i64), value, source.place)
        arrays = (*(_unbounded(each) for each in source.arrays if each.role == "argument"), result)
        program = replace(source, sizes=(*earlier, size), arrays=arrays, precondition=TRUE)
        program = replace(program, statements=(statement,), body=(Leaf("S0", ()),))
        cells = self._cells({}) | {result.name: name}
        return self._if_ok(self._block(program, cells, computes=size.name))

    def _if_ok(self, block: list[str]) -> list[str]:
        return [f"if ({self._ok}) {block[0]}", *block[1:]]

    def _survey(self, footprint: Footprint) -> list[str]:
        """Find the least and greatest value of each subscript that depends on data."""
        if (survey := footprint.survey) is None:
            return []
        starts = dict.fromkeys(footprint.least, FARTHEST) | dict.fromkeys(
            footprint.greatest, -FARTHEST
        )
        ends = {name: self._name(name) for name in starts}
        lines = [f"long long {ends[name]} = {start}LL;" for name, start in starts.items()]
        sane = (f"{end} >= -{FARTHEST}LL && {end} <= {FARTHEST}LL" for end in ends.values())
        block = self._block(survey, self._cells({}) | ends)
        return [*lines, *self._if_ok(block), *map(self._and, sane)]

    def _work(self) -> list[str]:
        region, program = self._region, self._program
        variants = program, *(each.program for each in self._versions)
        used = {name for each in variants for s in each.statements for name in s.arrays}
        used &= set(program.parameters)
        bindings, results, bound, copied = [], [], {}, set()
        for name, operand in region.operands.items():
            is_written = name in program.written
            if name not in used or (is_written and operand.is_automatic and not operand.route):
                continue
            bound[name] = local = self._local(name)
            if any(operand.ranks):
                start = operand.spelled([], _steps_before(operand, 0))
                bindings.append(f"__typeof__(&{start}[0]) const __restrict {local} = {start};")
            elif is_written:
                old = self._local(f"{name}_old")
                bindings.append(f"const {operand.c_type} {old} = {operand.spelled([])};")
                bindings.append(f"{operand.c_type} {local} = {old};")
                results.append(_stored_if_changed(operand, old, local))
                copied.add(name)
            else:
                bindings.append(f"const {operand.c_type} {local} = {operand.spelled([])};")
        results += [*map(self._final, region.finals), *self._final_pointers()]

        def block(variant: Program) -> list[str]:
            # Nobody sees a store to our own copy, and compilers do best with a plain maximum.
            statements = tuple(
                replace(each, if_changed=False) if each.target.array in copied else each
                for each in variant.statements
            )
            variant, cells = replace(variant, statements=statements), self._cells(bound)
            general = self._block(variant, cells)
            spelled = self._names | bound
            if not (ones := [name for name in strides(region.program) if name in spelled]):
                return general
            cells |= {n: f"(({region.operands[n].c_type})1)" for n in ones if n in cells}
            test = " && ".join(f"{spelled[name]} == 1" for name in ones)
            return branches(test, self._block(variant, cells, ones=ones), general)

        loops = block(program)
        for version in reversed(self._versions):
            loops = branches(self._when(version), block(version.program), loops)
        finish = braced(f"if ({self._ok})", results) if results else []
        return [*_needed(bindings, loops + finish), *loops, *finish]

    def _final(self, final: FinalValue) -> str:
        operand, value = self._region.operands[final.variable], self._spell(final.value)
        tests = [spell_condition(final.when, self._names)] * (final.when != TRUE)
        if final.variable in self._program.parameters:
            # The source may only have read it, as in `for (; i < n; i++)` with no iteration.
            tests.append(f"{operand.variable} != ({operand.c_type})({value})")
        return "".join(f"if ({test}) " for test in tests) + f"{operand.variable} = {value};"

    def _final_pointers(self) -> list[str]:
        """One may get the value that another had."""
        values, stores = [], []
        for pointer in self._region.pointers:
            *others, (_, array) = pointer.arrays
            for number, other in reversed(others):
                array = f"({pointer.choice} == {number} ? {other} : {array})"
            name, new = pointer.variable, self._local("pointer")
            values.append(f"__typeof__(&{name}[0]) const {new} = {array} + {pointer.offset};")
            stores.append(
                f"if ({name} != {new}) {name} = {new};" if pointer.is_shared else f"{name} = {new};"
            )
        return values + stores

    def _cells(self, bound: Mapping[str, str]) -> dict[str, str]:
        """How each argument's cells are spelled, through the `bound` locals where it has one."""
        cells = {}
        for name, array in self._region.program.array.items():
            if (operand := self._region.operands.get(name)) is None or array.role == "local":
                continue
            if name in bound:
                steps = _steps_before(operand, 0)
                ranks = operand.ranks[
                    sum(isinstance(s, Subscript) for s in operand.route[:steps]) :
                ]
                operand = replace(
                    operand, variable=bound[name], route=operand.route[steps:], ranks=ranks
                )
            subscripts = [f"{{{number}}}" for number in range(len(array.shape))]
            if (rank := operand.flat_rank) > 1:
                flat = subscripts[0]
                for extent, subscript in zip(
                    filter(None, array.shape[:rank]), subscripts[1:rank], strict=True
                ):
                    flat = f"{_grouped(flat)} * {_grouped(self._template(extent))} + {subscript}"
                flat = f"{self._starts[operand.offset]} + {flat}" if operand.offset else flat
                subscripts[:rank] = [flat]
            cells[name] = operand.spelled(subscripts)
        return cells

    def _template(self, extent: Affine) -> str:
        return spell_affine(extent, {name: f"{{{name}}}" for name in extent.names})

    def _block(
        self,
        program: Program,
        cells: Mapping[str, str],
        computes: str = "",
        ones: Sequence[str] = (),
    ) -> list[str]:
        sizes = tuple(each if each.name == computes else Size(each.name) for each in program.sizes)
        given = {each.name: self._names[each.name] for each in sizes if each.name != computes}
        given |= {name: "1" for name in ones if name in given}
        avoid = {*self._region.macros, self._ok}
        return emit_block(
            replace(program, sizes=sizes), cells, given, avoid, [f"{self._ok} = 0;"], self._fp
        )


def _stored_if_changed(operand: Operand, old: str, new: str) -> str:
    """If a scalar's bits are what they were, the source may have left it to another thread."""
    differs = f"{new} != {old}"
    if operand.dtype.is_inexact:
        differs = f"__builtin_memcmp(&({operand.c_type}){{{new}}}, &{old}, sizeof {old})"
    return f"if ({differs}) {operand.spelled([])} = {new};"


def _steps_before(operand: Operand, dimension: int) -> int:
    """How many steps of the route come before the subscript for a dimension, if it has one."""
    ranks = iter(operand.ranks)
    for number, step in enumerate(operand.route):
        if isinstance(step, Subscript) and (dimension := dimension - next(ranks)) < 0:
            return number
    return len(operand.route)


def _unbounded(array: Array) -> Array:
    return replace(array, shape=(None,) * len(array.shape))


def _grouped(text: str) -> str:
    return f"({text})" if " " in text else text


def _needed(declarations: list[str], rest: list[str]) -> list[str]:
    """Without the constants that nothing after them uses, which compilers warn of."""
    used, kept = identifiers("\n".join(rest)), []
    for line in reversed(declarations):
        declared = re.match(r"(?:const|__typeof__).*? (\w+) = ", line)
        if declared is None or declared[1] in used:
            kept.append(line)
            used |= identifiers(line)
    return kept[::-1]
