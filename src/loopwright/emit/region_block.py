"""The block that stands for a region of a C file: tests, the new loops, and the original.

The original runs wherever something that the new loops rely on does not hold.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from loopwright.emit.body import Surroundings
from loopwright.emit.choice import LIGHT, described, spell_when, titles
from loopwright.emit.dialect import Dialect
from loopwright.emit.helpers import prefixed
from loopwright.emit.indices import Indices
from loopwright.emit.names import comment_lines, identifiers, legal
from loopwright.emit.overflow import size_limit
from loopwright.emit.region_asserts import assertions
from loopwright.emit.region_guards import Guard, Guards
from loopwright.emit.region_overlap import Overlap
from loopwright.emit.region_strides import strides
from loopwright.emit.region_team import in_users_team
from loopwright.emit.text import (
    SUM,
    Text,
    braced,
    branches,
    called,
    else_if,
    indented,
    infix,
    prefix,
)
from loopwright.ir.affine import TRUE, Affine, Condition, conjuncts
from loopwright.ir.expr import Access, Call, names_in, walk
from loopwright.ir.names import fresh
from loopwright.ir.program import Array, Extent, Program, Size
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
from loopwright.ir.types import FpMode, i32, i64


def replacement(
    region: Region, program: Program, dialect: Dialect, comment: str = "", fp: FpMode = "strict"
) -> list[str | None]:
    """The lines that stand for a region. None is where its original text goes.

    They need the definitions that `dialect` has afterwards.
    """
    p = dialect.prefix
    # It is declared late, with its value, unless other code needs it sooner.
    is_declared = bool(region.exports or in_users_team(region, p, []))
    attempt = _Writer(region, program, dialect, fp).attempt(comment, is_declared=is_declared)
    ours = [
        *assertions(region.baked, dialect),
        *map(_distance, region.distances),
        *(
            f"int {each.size} = {each.pointer} != 0; (void){each.size};"
            for each in region.presences
        ),
        *(f"{c_type} {name} = 0;" for name, c_type in region.results.items()),
        *in_users_team(region, p, attempt),
        *(f"if ({p}ok && {d.variable} == {d.number}) {d.statement}" for d in region.departures),
    ]
    # What later code uses is declared thrice: by the new loops, the original, and after both.
    exports = [(c_type, name, f"{p}out_{legal(name)}") for name, c_type in region.exports.items()]
    handing = [f"{out} = {name};" for _, name, out in exports]
    if exports:
        ours = braced(
            "", [*(f"{c_type} {name} = 0;" for c_type, name, _ in exports), *ours, *handing]
        )
    before = [*comment_lines(TITLE), *[f"int {p}ok = 1;"] * is_declared, *ours, f"if (!{p}ok) {{"]
    return [
        *(f"{c_type} {out} = 0;" for c_type, _, out in exports),
        *braced("", before)[:-1],
        None,
        *braced("", [*indented(handing), "}"])[1:],
        *(f"{c_type} {name} = {out};" for c_type, name, out in exports),
    ]


def _operands_first(sizes: Sequence[Size]) -> list[Size]:
    """A variable may have become a size only after the formula that reads it."""
    given = {each.name: each for each in sizes if each.value is None}
    ordered = dict[Size, None]()
    for size in sizes:
        names = () if isinstance(size.value, Extent | None) else sorted(names_in(size.value))
        ordered |= dict.fromkeys((*(given[each] for each in names if each in given), size))
    return list(ordered)


def _distance(distance: Distance) -> str:
    return f"const long long {distance.size} = {infix(_bytes(distance), '/', _width(distance))};"


def _bytes(distance: Distance) -> Text:
    """As integers, since the source may not get as far as comparing the two."""
    addresses = (f"(__UINTPTR_TYPE__){each}" for each in (distance.pointer, distance.anchor))
    return Text(f"(long long)({' - '.join(addresses)})")


def _width(distance: Distance) -> Text:
    return Text(f"(long long)sizeof *{distance.pointer}")


class _Writer:
    def __init__(self, region: Region, program: Program, dialect: Dialect, fp: FpMode) -> None:
        self._region, self._whole, self._program = region, program, program.variants[-1]
        self._dialect, self._fp, self._ok = dialect, fp, f"{dialect.prefix}ok"
        before = (*region.exports, *region.results, *(e.size for e in region.distances))
        # The original is in the scope of the block's variables, and the new loops are in that too.
        self._visible = {*region.macros, *region.visible, *before}
        self._visible |= {each.size for each in region.presences}
        self._names = {size.name: self._size_name(size) for size in program.sizes}
        # The true value of each size that is an array's offset. The loops take it as zero.
        offsets = (each.offset for each in region.operands.values())
        self._starts = {name: self._names[name] for name in offsets if name}
        self._names |= dict.fromkeys(self._starts, "0LL")
        self._limit = size_limit(program)
        self._indices = Indices(lambda name: Text(self._names[name]), dialect.use)

    def attempt(self, comment: str, *, is_declared: bool) -> list[str]:
        """What runs the new loops if it may, and else clears `ok`."""
        region, spell = self._region, self._indices.affine
        self._guards = guards = Guards(self._fresh, self._ok if is_declared else None)
        for check in region.baked.checks:
            guards.require(Guard.AS_BUILT, Text(check))
        for each in region.distances:
            rest = infix(_bytes(each), "%", _width(each))
            guards.require(Guard.INDICES, infix(rest, "==", Text("0")))
        known, tests = set(), [*conjuncts(self._program.precondition)]
        for size in _operands_first(self._program.sizes):
            # Whether the original reads the next size may rest on what is assumed of these.
            known.add(size.name)
            self._size(size)
            self._require(*(each for each in tests if each.names <= known))
        self._require(*tests, *(each.reachable for each in region.operands.values()))
        for value, most in region.limits:
            guards.require(Guard.INDICES, infix(spell(value), "<=", Text(f"(long long)({most})")))
        if (first := next(iter(self._whole.versions), None)) and first.is_source:
            # The user's own text is that version, and needs none of the tests that follow.
            guards.require(Guard.LARGE, prefix("!", spell_when(first.when, self._indices)))
        for footprint in (each for each in (region.footprint, region.surveyed) if each.conflicts):
            self._survey(footprint)
            indices = self._indices.knowing({n: Text(at) for n, at in self._starts.items()})
            Overlap(region, footprint, indices, self._dialect, self._fresh).require(guards)
        decided = f"{'int ' * (not is_declared)}{self._ok} = {guards.so_far() or 1};"
        work = braced(f"if ({self._ok})", self._work(comment))
        lines = guards.lines([decided] * (guards.so_far() != self._ok) + work)
        if prefixed(self._dialect.prefix, "LENGTH") in identifiers("\n".join(lines)):
            self._dialect.use("LENGTH")
        return lines

    def _fresh(self, wanted: str) -> str:
        """A name that hides none of the user's, and that the original does not declare."""
        name = fresh(legal(wanted), self._visible | self._region.names)
        self._visible.add(name)
        return name

    def _copy(self, name: str) -> str:
        """A name for our own copy of something, like the user's."""
        return self._fresh(f"{legal(name)}_")

    def _is_steady(self, name: str) -> bool:
        """Whether it is a variable of the function that nothing in the block can change."""
        region, operand = self._region, self._region.operands[name]
        spans = (span for each in (region.footprint, region.surveyed) for span in each.spans)
        changed = {*self._program.written, *(each.variable for each in region.finals)}
        is_reached = any(each.operand == name for each in spans)
        return operand.is_automatic and not (operand.route or is_reached or name in changed)

    def _size_name(self, size: Size) -> str:
        operands = self._region.operands
        if size.value is None and self._is_steady(size.name) and operands[size.name].dtype == i64:
            return operands[size.name].variable
        if isinstance(size.value, Extent) and (operand := operands.get(size.value.array)):
            steps = _steps_before(operand, size.value.dimension)
            if operand.route[steps] is Subscript.ARRAY:
                return f"{prefixed(self._dialect.prefix, 'LENGTH')}({operand.spelled([], steps)})"
        return self._copy(size.name)

    def _require(self, *conditions: Condition) -> None:
        for part in (part for each in conditions for part in conjuncts(each)):
            self._guards.require(Guard.INDICES, self._indices.condition(part))

    def _size(self, size: Size) -> None:
        """A 64-bit copy, read only if the original is sure to read it too."""
        operands, guards = self._region.operands, self._guards
        name = self._starts.get(size.name, self._names[size.name])
        if isinstance(size.value, Extent):
            if size.value.array in operands and name.isidentifier():
                length = self._region.lengths.get(size.name)
                value = self._indices.affine(Affine((), self._limit) if length is None else length)
                guards.constant("long long", name, guards.if_so_far(value, "0"))
            return
        if size.value is None:
            operand = operands[size.name]
            self._require(operand.reachable)
            value, may_trap = Text(operand.spelled([])), Subscript.POINTER in operand.route
            is_small = operand.dtype.bits < 64 and self._limit >= 2**operand.dtype.bits
        else:
            parts = list(walk(size.value))
            read = dict.fromkeys(part.array for part in parts if isinstance(part, Access))
            self._require(*(operands[each].reachable for each in read))
            arrays = tuple(map(_unbounded, self._program.arrays))
            value = self._surroundings({}).formula(
                replace(self._program, arrays=arrays), size.value
            )
            ops = {part.op for part in parts if isinstance(part, Call)}
            may_trap, is_small = bool(read) or not ops <= {"add", "sub", "mul"}, False
        if name != value.code:
            guards.constant(
                "long long", name, guards.if_so_far(value, "0") if may_trap else value.code
            )
        if not is_small:
            self._require_within(name, self._limit)

    def _require_within(self, name: str, limit: int) -> None:
        bound = f"1LL << {limit.bit_length() - 1}" if limit > 0 else str(limit)
        self._guards.require(Guard.SIZES, called(self._dialect.use("within"), name, bound))

    def _survey(self, footprint: Footprint) -> None:
        """Find the least and greatest value of each subscript that depends on data."""
        if (survey := footprint.survey) is None:
            return
        starts = dict.fromkeys(footprint.least, FARTHEST) | dict.fromkeys(
            footprint.greatest, -FARTHEST
        )
        ends = {name: self._copy(name) for name in starts}
        guards, surveyed = self._guards, self._fresh("surveyed")
        guards.add([f"int {surveyed} = {guards.so_far() or 1};"])
        guards.add([f"long long {ends[name]} = {start}LL;" for name, start in starts.items()])
        place = self._surroundings({})
        loops = replace(place, cells={**place.cells, **ends}).loops(
            survey, surveyed, self._fp, surveys=True
        )
        note = "/* The range of the subscripts that depend on data. */"
        guards.add(braced(f"if ({surveyed})", [note, *loops]))
        guards.require(Guard.SIZES, Text(surveyed))
        self._names |= ends
        for name in ends.values():
            self._require_within(name, FARTHEST)

    def _work(self, comment: str) -> list[str]:
        region, program = self._region, self._program
        used = {name for each in self._whole.variants for s in each.statements for name in s.arrays}
        used &= set(program.parameters)
        bindings, results, bound, copied, pointers = [], [], {}, set(), dict[str, str]()
        for name, operand in region.operands.items():
            is_written = name in program.written
            is_own = is_written and operand.is_automatic and not operand.route
            if name not in used or is_own or self._is_steady(name) or self._is_unaliased(operand):
                continue
            if any(operand.ranks):
                # Through one pointer, compilers see that the members of a struct are neighbours.
                steps = _steps_before(operand, 0)
                if (start := operand.spelled([], steps)) not in pointers:
                    pointers[start] = local = self._copy(operand.title(steps))
                    bindings.append(f"__typeof__(&{start}[0]) const __restrict {local} = {start};")
                bound[name] = pointers[start]
                continue
            bound[name] = local = self._copy(name)
            if is_written:
                old = self._fresh(f"{name}_old")
                bindings.append(f"const {operand.c_type} {old} = {operand.spelled([])};")
                bindings.append(f"{operand.c_type} {local} = {old};")
                results.append(_stored_if_changed(operand, old, local))
                copied.add(name)
            else:
                bindings.append(f"const {operand.c_type} {local} = {operand.spelled([])};")
        results += [*map(self._final, region.finals), *self._final_pointers()]

        def block(variant: Program, sentence: str) -> list[str]:
            # Nobody sees a store to our own copy, and compilers do best with a plain maximum.
            statements = tuple(
                replace(each, if_changed=False) if each.target.array in copied else each
                for each in variant.statements
            )
            variant = replace(variant, statements=statements)
            return [*comment_lines(sentence), *self._for_strides(variant, bound)]

        *sentences, last = described(self._whole)
        gap = "\n\n" if "\n" in comment else " "
        loops = block(program, f"{last}{gap}{comment}".strip())
        earlier = zip(self._whole.versions, titles(self._whole), sentences, strict=False)
        tests: list[str] = []
        for number, (version, title, sentence) in reversed(list(enumerate(earlier))):
            if number or not version.is_source:
                name = self._fresh("is_thin" if title == LIGHT else f"suits_version_{number + 1}")
                own = block(version.program, sentence)
                loops = else_if(name, own, loops) if tests else branches(name, own, loops)
                tests.insert(0, f"const int {name} = {spell_when(version.when, self._indices)};")
        finish = braced(f"if ({self._ok})", results) if results else []
        return [*_needed(bindings, loops + finish), *tests, *loops, *finish]

    def _is_unaliased(self, operand: Operand) -> bool:
        """Whether the compiler knows as much of the array as a `restrict` copy would tell it."""
        if not operand.route or _steps_before(operand, 0) or self._region.pointers:
            return False
        if operand.route[0] is Subscript.ARRAY:
            return not operand.is_automatic
        return operand.is_automatic and operand.variable in self._region.baked.restricted

    def _for_strides(self, program: Program, bound: Mapping[str, str]) -> list[str]:
        """The loops, and a copy of them for strides of 1."""
        place, operands = self._surroundings(bound), self._region.operands
        general = place.loops(program, self._ok, self._fp)
        spelled = {**place.cells, **place.sizes}
        if not (ones := [name for name in strides(self._region.program) if name in spelled]):
            return general
        cells = {n: f"(({operands[n].c_type})1)" for n in ones if n in place.cells}
        sizes = {n: "1LL" for n in ones if n in place.sizes}
        place = replace(place, cells={**place.cells, **cells}, sizes={**place.sizes, **sizes})
        test = " && ".join(f"{spelled[name]} == 1" for name in ones)
        return branches(test, place.loops(program, self._ok, self._fp), general)

    def _surroundings(self, bound: Mapping[str, str]) -> Surroundings:
        operands = self._region.operands
        given = (size.name for size in self._program.sizes if size.value is None)
        ints = frozenset(name for name in given if operands[name].dtype == i32)
        cells, source, constants = self._cells(bound), self._region.program, self._region.defaults
        return Surroundings(
            self._dialect,
            cells,
            self._names,
            self._visible,
            ints,
            source,
            constants,
            self._region.unasked,
        )

    def _final(self, final: FinalValue) -> str:
        operand, value = self._region.operands[final.variable], self._indices.affine(final.value)
        tests = [self._indices.condition(final.when).code] * (final.when != TRUE)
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
            name, new = pointer.variable, self._fresh("pointer")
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
        return (
            Indices(lambda name: Text(f"{{{name}}}"), self._dialect.use).affine(extent).within(SUM)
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
    return array if array.role == "local" else replace(array, shape=(None,) * len(array.shape))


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
