"""The OpenMP directives of a concurrent loop, and of the team round it."""

from functools import reduce

from loopwright.emit.context import Context
from loopwright.emit.dialect import Dialect
from loopwright.emit.names import IDENTIFIER
from loopwright.emit.text import Text, braced, called, infix
from loopwright.emit.values import Values
from loopwright.ir.affine import maximum
from loopwright.ir.code import For, Parallel
from loopwright.ir.intrinsics import INTRINSICS, Formula, Operator
from loopwright.ir.marks import Accumulator
from loopwright.ir.statement import identity
from loopwright.ir.types import DType
from loopwright.lower.bands import band
from loopwright.lower.reductions import LEAST

# Named, since the caller may be inside a critical section of its own.
LOCK = "loopwright_reduction"
CRITICAL = f"#pragma omp critical({LOCK})"


def in_a_team(context: Context, team: Parallel, worth: Text | None, lines: list[str]) -> list[str]:
    """Each member runs `lines`. There is only one if its `worth` is below 1."""
    use = context.dialect.use
    name, member = context.names.fresh("team"), context.names.of("@member", "member")
    copied = ", ".join(sorted(context.variable(each).code for each in team.copied))
    private = f" firstprivate({copied})" * bool(copied)
    start = called(use("start"), worth or "1", str(int(team.yields)))
    joining = f"const {use('member')} {member} = {use('join')}(&{name});"
    return [
        f"{use('team')} {name} = {start};",
        f"#pragma omp parallel if({name}.{use('threads')}){private}",
        *braced("", [joining, *lines, f"{use('leave')}(&{name}, {member});"]),
        f"{use('finish')}(&{name});",
    ]


def concurrently(context: Context, loop: For, lines: list[str]) -> list[str]:
    """The `lines` of a band under its directive."""
    marks, declarations = loop.marks, dict[str, None]()
    clauses = [f"collapse({len(band(loop))})"] * marks.merged
    clauses += [_schedule(context, loop)] if marks.threads else []
    # These are the loop's and not the team's, so that they are combined under the caller's modes.
    for each in marks.accumulators:
        operator = _operator(context, each, declarations)
        clauses.append(f"reduction({operator}: {context.variable(each.cell.array)})")
    if marks.threads is None:
        directive = " ".join(["#pragma omp simd", *clauses])
    else:
        directive = " ".join(["#pragma omp for", *["simd"] * marks.vector, *clauses, "nowait"])
    if marks.vector:
        context.dialect.permit_simd()
    return braced("", [*declarations, directive, *lines]) if declarations else [directive, *lines]


def _schedule(context: Context, loop: For) -> str:
    how = loop.marks.threads
    assert how is not None
    chunk = how.chunk and Text(str(how.chunk))
    if loop.marks.chunks:
        counts = (maximum((each.last - each.start) // each.step + 1, 0) for each in band(loop))
        trips = reduce(lambda a, b: infix(a, "*", b), map(context.indices.affine, counts))
        team = Text(context.dialect.use("TEAM_SIZE"))
        share = infix(trips, "/", infix(Text(str(loop.marks.chunks)), "*", team))
        chunk = infix(share, "+", Text("1"))
    return f"schedule({how.schedule}{f', {chunk}' if chunk else ''})"


def _operator(context: Context, accumulator: Accumulator, declarations: dict[str, None]) -> str:
    op, dtype = accumulator.op, accumulator.cell.dtype
    if isinstance(form := INTRINSICS[op].c[dtype.kind], Operator):
        return form.symbol
    if not dtype.is_inexact:
        return "min" if op in LEAST else "max"
    name, declaration = declared_reduction(context.dialect, context.values, op, dtype)
    declarations[f"#pragma {declaration}"] = None
    return name


def declared_reduction(dialect: Dialect, values: Values, op: str, dtype: DType) -> tuple[str, str]:
    """Its name, and the pragma's text. OpenMP's own min and max drop NaNs, and clang's start from
    the largest finite number. Its own product of complex numbers needs libatomic."""
    form = INTRINSICS[op].c[dtype.kind]
    assert isinstance(form, Formula)
    name = f"{dialect.prefix}{op.replace('.', '_')}_of_{dtype}"
    operands = {"x": "omp_out", "y": "omp_in"}
    combiner = IDENTIFIER.sub(
        lambda found: operands[found[0]], "x * y" if dtype.is_complex else form.value
    )
    return name, (
        f"omp declare reduction({name}: {dialect.type(dtype)}: omp_out = {combiner}) "
        f"initializer(omp_priv = {values.literal(identity(op, dtype))})"
    )
