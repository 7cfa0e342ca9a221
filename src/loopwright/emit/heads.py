"""The heads of counted loops."""

from loopwright.emit.context import Context
from loopwright.emit.indices import shifted
from loopwright.emit.text import Text, converted, infix
from loopwright.ir.code import For

# gcc refuses a larger count.
_MOST_UNROLLING = 65534


def counting(context: Context, loop: For, narrow_counter: str | None = None) -> list[str]:
    """The head, after the pragma that unrolls it."""
    name, last = narrow_counter or context.names.of(loop.iterator), loop.last
    c_type = "int" if narrow_counter else context.index_type
    if loop.step < 0:
        # A bound from data may be the largest integer.
        is_data = last.constant == 1 and not last.names.isdisjoint(context.indices.data)
        symbol, end = (">", last - 1) if is_data else (">=", last)
    elif last.terms and last.is_linear and last.constant >= 0:
        symbol, end = "<=", last
    else:
        symbol, end = "<", shifted(last, 1)
    start, limit = f"{name} = {context.indices.affine(loop.start)}", context.indices.affine(end)
    unrolled = loop.marks.unroll > 1 and not loop.marks.concurrent
    if narrow_counter:
        limit = converted(c_type, limit)
    elif unrolled and not end.is_constant:
        # gcc drops the pragma of a loop whose test has a branch in it.
        end_name = context.names.fresh(f"{name.rstrip('_')}_end")
        start, limit = f"{start}, {end_name} = {limit}", Text(end_name)
    sign = "+" if loop.step > 0 else "-"
    advance = f"{name}{sign * 2}" if abs(loop.step) == 1 else f"{name} {sign}= {abs(loop.step)}"
    head = f"for ({c_type} {start}; {infix(Text(name), symbol, limit)}; {advance})"
    return [*[f"#pragma GCC unroll {min(loop.marks.unroll, _MOST_UNROLLING)}"] * unrolled, head]


def by_vectors(context: Context, loop: For, lanes: str) -> list[str]:
    name = context.names.of(loop.iterator)
    first, end = map(context.indices.affine, (loop.start, loop.last + 1))
    head = f"for ({context.index_type} {name} = {first}; {name} < {end}; {name} += {lanes})"
    return ["#pragma GCC unroll 32", head]
