"""The run-time test that the memory which a region writes is not also reached in another way."""

from collections.abc import Callable

from loopwright.emit.dialect import Dialect
from loopwright.emit.indices import Indices
from loopwright.emit.region_guards import Guard, Guards
from loopwright.emit.text import Text, braced, called, choice, converted, infix, prefix
from loopwright.ir.affine import TRUE, Affine, Condition, Constraint, all_of, conjuncts, var
from loopwright.ir.region import Footprint, MemoryRange, Region, Subscript


class Overlap:
    """Addresses are compared as integers, so none need be valid."""

    def __init__(
        self,
        region: Region,
        footprint: Footprint,
        indices: Indices,
        dialect: Dialect,
        fresh: Callable[[str], str],
    ) -> None:
        self._region, self._use, self._fresh = region, dialect.use, fresh
        self._spans, self._conflicts = footprint.spans, footprint.conflicts
        rows = dict.fromkeys(row.name for span in self._spans for row in span.rows)
        self._indices = indices.knowing({name: Text(fresh(name)) for name in rows})

    def require(self, guards: Guards) -> None:
        """That no two spans which conflict have a byte in common."""
        if any(span.rows for span in self._spans):
            self._by_sorting(guards)
            return
        # The members of an array of structs mostly have one span.
        c_type, names, by_text = self._use("span"), [], dict[str, str]()
        for span in self._spans:
            value, nothing = self._span(span), f"({c_type}){{0, 0}}"
            if (touched := self._touched(span)) != TRUE:
                value = choice(self._indices.condition(touched), value, Text(nothing))
            operand = self._region.operands[span.operand]
            may_trap = Subscript.POINTER in operand.route[: span.steps] or guards.has(Guard.SIZES)
            text = guards.if_so_far(value, nothing) if may_trap else value.code
            if text not in by_text:
                by_text[text] = self._fresh(f"{operand.title(span.steps)}_span")
                guards.constant(c_type, by_text[text], text)
            names.append(by_text[text])
        for pair in dict.fromkeys((names[a], names[b]) for a, b in self._conflicts):
            guards.require(Guard.APART, called(self._use("apart"), *pair))

    def _touched(self, span: MemoryRange) -> Condition:
        """Where a loop has no iterations, it is no loss if a span that is not touched overlaps."""
        if span.corners and any(index != Affine() for index in span.corners[0]):
            return span.touched  # It would end before it begins.
        bounds = {
            name
            for each in self._region.program.statements
            for part in conjuncts(each.domain)
            if not part.names.isdisjoint(each.iterators)
            for name in part.names
        }
        return all_of(
            part
            for part in conjuncts(span.touched)
            if not (isinstance(part, Constraint) and part.op == ">=" and part.names <= bounds)
        )

    def _by_sorting(self, guards: Guards) -> None:
        """Rows behind a table of pointers may lie anywhere."""
        kinds, spell = range(len(self._spans)), self._indices.affine
        rows, count, apart = map(self._fresh, ("rows", "row_count", "rows_apart"))
        counts, filling, row_type = [], [], self._use("row")
        for kind, span in enumerate(self._spans):
            lines = [f"{rows}[{count}++] = ({row_type}){{{self._span(span)}, {kind}}};"]
            if span.touched != TRUE:
                lines = braced(f"if ({self._indices.condition(span.touched)})", lines)
            for row in reversed(span.rows):
                name, first, last = map(spell, (var(row.name), row.first, row.last))
                test = infix(name, "<=", last)
                lines = braced(f"for (long long {name} = {first}; {test}; {name}++)", lines)
            filling += lines
            counts.append(" * ".join(f"({spell(r.last - r.first + 1)})" for r in span.rows) or "1")
        pairs = {pair for a, b in self._conflicts for pair in ((a, b), (b, a))}
        table = ", ".join(str(int((a, b) in pairs)) for a in kinds for b in kinds)
        sweep = called(
            self._use("rows_apart"), rows, count, str(len(kinds)), f"(const char[]){{{table}}}"
        )
        memory = called("__builtin_calloc", f"1 + {' + '.join(counts)}", f"sizeof *{rows}")
        guards.add([f"{row_type} *const {rows} = {guards.if_so_far(memory, '0')};"])
        guards.add([f"long long {count} = 0;", *braced(f"if ({rows})", filling)])
        guards.add([f"const int {apart} = {rows} && {sweep};", f"__builtin_free({rows});"])
        guards.require(Guard.APART, Text(apart))

    def _span(self, span: MemoryRange) -> Text:
        operand = self._region.operands[span.operand]
        corner = tuple(var(row.name) for row in span.rows)
        rows = [self._indices.affine(each).code for each in corner]
        if rows and operand.flat_rank > 1:
            rows = [converted("long long", self._offset(span, corner)).code]
        whole = operand.spelled(rows, span.steps)
        if span.corners is None:
            start = whole[:-3] if whole.endswith("[0]") else prefix("&", Text(whole))
            return called(self._use("SPAN"), start, "0", "1")
        first, last = span.corners
        ends = (self._offset(span, each) for each in (first, (*last[:-1], last[-1] + 1)))
        return called(self._use("SPAN"), whole, *ends)

    def _offset(self, span: MemoryRange, corner: tuple[Affine, ...]) -> Text:
        """In elements. A flat subscript's rows are multiplied out as addresses, which may wrap."""
        spell = self._indices.affine
        text = spell(corner[0])
        if len(corner) > 1:
            extents = filter(None, self._region.program.array[span.operand].shape[: len(corner)])
            is_wide = False
            for index, extent in zip(corner[1:], extents, strict=True):
                if text.code == "0":
                    text = spell(index)
                    continue
                wide = text if is_wide else converted("unsigned long long", text)
                text, is_wide = infix(wide, "*", spell(extent)), True
                text = text if index == Affine() else infix(text, "+", spell(index))
        return text
