"""The run-time test that the memory which a region writes is not also reached in another way."""

from collections.abc import Mapping
from string import Template

from loopwright.emit.indices import spell_affine, spell_condition
from loopwright.emit.text import braced
from loopwright.ir.affine import TRUE, Affine, var
from loopwright.ir.region import Footprint, MemoryRange, Region

_ADDRESS = "__UINTPTR_TYPE__"

# Shell's sort by address, then a sweep that keeps how far each kind of span has reached.
_SWEEP = Template("""\
for (long long ${p}gap = ${p}count; ${p}gap > 1;) {
  ${p}gap = ${p}gap < 5 ? 1 : ${p}gap * 5 / 11;
  for (long long ${p}k = ${p}gap, ${p}at; ${p}k < ${p}count; ${p}k++) {
    const struct ${p}span ${p}next = ${p}spans[${p}k];
    for (${p}at = ${p}k; ${p}at >= ${p}gap; ${p}at -= ${p}gap) {
      if (${p}spans[${p}at - ${p}gap].${p}begin <= ${p}next.${p}begin) break;
      ${p}spans[${p}at] = ${p}spans[${p}at - ${p}gap];
    }
    ${p}spans[${p}at] = ${p}next;
  }
}
static const char ${p}conflict[$kinds][$kinds] = {$conflicts};
$address ${p}reach[$kinds] = {0};
for (long long ${p}k = 0; ${p}k < ${p}count; ${p}k++) {
  const struct ${p}span ${p}next = ${p}spans[${p}k];
  ${p}ok &= ${p}next.${p}begin <= ${p}next.${p}end;
  for (int ${p}kind = 0; ${p}kind < $kinds; ${p}kind++)
    if (${p}conflict[${p}next.${p}kind][${p}kind] && ${p}reach[${p}kind] > ${p}next.${p}begin)
      ${p}ok = 0;
  if (${p}next.${p}end > ${p}reach[${p}next.${p}kind])
    ${p}reach[${p}next.${p}kind] = ${p}next.${p}end;
}""")


class Overlap:
    """`names` spells each size. Addresses are compared as integers, so none need be valid."""

    def __init__(
        self, region: Region, footprint: Footprint, names: Mapping[str, str], prefix: str
    ) -> None:
        self._region, self._prefix = region, prefix
        self._spans, self._conflicts = footprint.spans, footprint.conflicts
        rows = (row.name for span in self._spans for row in span.rows)
        self._names = {**names, **{name: prefix + name for name in rows}}

    def lines(self) -> list[str]:
        """They clear the variable `ok` if two spans that conflict have a byte in common."""
        return self._sorted() if any(span.rows for span in self._spans) else self._pairwise()

    def _pairwise(self) -> list[str]:
        p, lines = self._prefix, []
        for number, span in enumerate(self._spans):
            begin, end = self._ends(span)
            if span.touched != TRUE:
                end = f"{spell_condition(span.touched, self._names)} ? {end} : 0"
            lines.append(f"const {_ADDRESS} {p}begin{number} = {begin};")
            lines.append(f"const {_ADDRESS} {p}end{number} = {end};")
            if span.corners and any(index != Affine() for index in span.corners[0]):
                # An access that data prevent may be so far below its array that addresses wrap.
                lines.append(f"{p}ok &= {p}begin{number} <= {p}end{number} || !{p}end{number};")
        for a, b in self._conflicts:
            lines.append(f"{p}ok &= {p}end{a} <= {p}begin{b} || {p}end{b} <= {p}begin{a};")
        return lines

    def _sorted(self) -> list[str]:
        p, kinds = self._prefix, range(len(self._spans))
        counts, filling = [], []
        for kind, span in enumerate(self._spans):
            begin, end = self._ends(span)
            lines = [f"{p}spans[{p}count++] = (struct {p}span){{{begin}, {end}, {kind}}};"]
            if span.touched != TRUE:
                lines = braced(f"if ({spell_condition(span.touched, self._names)})", lines)
            for row in reversed(span.rows):
                name, first, last = self._names[row.name], *map(self._spell, (row.first, row.last))
                lines = braced(
                    f"for (long long {name} = {first}; {name} <= {last}; {name}++)", lines
                )
            filling += lines
            counts.append(" * ".join(f"({self._spell(r.last - r.first + 1)})" for r in span.rows))
        pairs = {pair for a, b in self._conflicts for pair in ((a, b), (b, a))}
        table = ", ".join(
            "{" + ", ".join(str(int((a, b) in pairs)) for b in kinds) + "}" for a in kinds
        )
        sweep = _SWEEP.substitute(p=p, kinds=len(kinds), conflicts=table, address=_ADDRESS)
        most = " + ".join(count or "1" for count in counts)
        return [
            f"struct {p}span {{ {_ADDRESS} {p}begin, {p}end; int {p}kind; }};",
            f"struct {p}span *{p}spans = __builtin_calloc(1 + {most}, sizeof *{p}spans);",
            f"long long {p}count = 0;",
            f"{p}ok = {p}spans != 0;",
            *braced(f"if ({p}ok)", [*filling, *sweep.splitlines()]),
            f"__builtin_free({p}spans);",
        ]

    def _ends(self, span: MemoryRange) -> tuple[str, str]:
        """The address of its first byte, and of the one after its last."""
        operand = self._region.operands[span.operand]
        rows = [self._names[row.name] for row in span.rows]
        if rows and operand.flat_rank > 1:
            rows = [f"(long long)({self._offset(span, tuple(var(r.name) for r in span.rows))})"]
        whole = operand.spelled(rows, span.steps)
        # A table's entries are read only in rows that exist, and `sizeof` may evaluate its operand.
        typical = operand.spelled([], span.steps)
        if span.corners is None:
            if whole.endswith("[0]"):
                start = f"({_ADDRESS}){whole[:-3]}"
            else:
                start = f"({_ADDRESS})&{whole}"
            return start, f"{start} + sizeof {typical}"
        first, last = span.corners
        start, size = f"({_ADDRESS}){whole}", f"sizeof {typical}[0]"
        before = self._offset(span, first)
        begin = start if before == "0" else f"{start} + ({before}) * {size}"
        return begin, f"{start} + ({self._offset(span, (*last[:-1], last[-1] + 1))}) * {size}"

    def _offset(self, span: MemoryRange, corner: tuple[Affine, ...]) -> str:
        """In elements. A flat subscript's rows are multiplied out as addresses, which may wrap."""
        text = self._spell(corner[0])
        if len(corner) > 1:
            extents = filter(None, self._region.program.array[span.operand].shape[: len(corner)])
            for index, extent in zip(corner[1:], extents, strict=True):
                rows = f"({_ADDRESS})({text}) * ({self._spell(extent)}) + " * (text != "0")
                text = rows + (self._spell(index) if text == "0" else f"({self._spell(index)})")
        return text

    def _spell(self, value: Affine) -> str:
        return spell_affine(value, self._names)
