"""The OpenMP directives of a concurrent loop, and the floating-point modes of its team.

Rounding and flushing to zero are modes of each thread, and gcc's runtime does not pass them on. So
each member of a team takes the caller's for its share of the loop, and then returns to its own.
"""

from functools import reduce

from loopwright.emit.account import Account
from loopwright.emit.context import Context
from loopwright.emit.names import IDENTIFIER
from loopwright.emit.text import Text, braced, infix
from loopwright.ir.affine import maximum
from loopwright.ir.code import For, Parallel
from loopwright.ir.intrinsics import INTRINSICS, Formula, Operator
from loopwright.ir.marks import Accumulator
from loopwright.ir.statement import identity
from loopwright.lower.bands import band
from loopwright.lower.reductions import LEAST

# Named, since the caller may be inside a critical section of its own.
LOCK = "loopwright_reduction"
CRITICAL = f"#pragma omp critical({LOCK})"

# It sets the modes, and gives those before. 0 is to nearest, without flushing. A region of the
# user's file can include no header, and C has no name for flushing.
_SWAP = r"""#if defined(__x86_64__)
#define $swap_modes(modes) __extension__({ \
  unsigned $sse, $was; unsigned short $x87; \
  __asm__ __volatile__("stmxcsr %0; fnstcw %1" : "=m"($sse), "=m"($x87)); \
  if (($was = ($sse & 0xE040u) | ($x87 & 0xC00u)) != (modes)) { \
    $sse ^= ($was ^ (modes)) & 0xE040u; $x87 ^= (unsigned short)(($was ^ (modes)) & 0xC00u); \
    __asm__ __volatile__("ldmxcsr %0; fldcw %1" : : "m"($sse), "m"($x87) : "memory"); \
  } $was; })
#elif defined(__aarch64__)
#define $swap_modes(modes) __extension__({ \
  unsigned long $fpcr; unsigned $was; __asm__ __volatile__("mrs %0, fpcr" : "=r"($fpcr)); \
  if (($was = $fpcr & 0x1C80000u) != (modes)) \
    __asm__ __volatile__("msr fpcr, %0" : : "r"($fpcr ^ $was ^ (modes)) : "memory"); \
  $was; })
#else
#define $swap_modes(modes) __extension__({ extern int fegetround(void), fesetround(int); \
  const unsigned $was = (unsigned)fegetround(); fesetround((int)(modes)); $was; })
#endif"""
_CALLERS = r"""/* A thread keeps its maker's modes, so threads are made under the usual ones. */
#define $callers_modes(starts_threads) __extension__({ \
  const unsigned $modes = $swap_modes(0u); \
  if ($modes && (starts_threads)) { _Pragma("omp parallel") __asm__ __volatile__(""); } \
  if ($modes) (void)$swap_modes($modes); \
  $modes; })"""


def in_a_team(context: Context, team: Parallel, worth: Text | None, lines: list[str]) -> list[str]:
    """Each member runs `lines`. There is only one unless it is `worth` it."""
    macro, fresh = context.dialect.macro, context.names.fresh
    swap, ask = (
        macro("swap_modes", _SWAP.splitlines()),
        macro("callers_modes", _CALLERS.splitlines()),
    )
    callers, own = map(fresh, ("modes", "own_modes"))
    copied = [*sorted(context.variable(name).code for name in team.copied), callers]
    member = [f"const unsigned {own} = {swap}({callers});", *lines, f"(void){swap}({own});"]
    before, clauses, after = [], [], []
    if team.yields:
        account = Account(context, worth)
        before, clauses, after = account.before, [account.clause], account.after
        member, worth = account.timed(member), account.is_started
    clauses += [f"if(parallel: {worth})"] * (worth is not None)
    return [
        *before,
        f"const unsigned {callers} = {ask}({worth or 1});",
        " ".join([f"#pragma omp parallel firstprivate({', '.join(copied)})", *clauses]),
        *braced("", member),
        *after,
    ]


def concurrently(context: Context, loop: For, lines: list[str], *, in_team: bool) -> list[str]:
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
    dispensable = not (in_team or marks.accumulators)
    head = context.dialect.simd(directive, dispensable=dispensable) if marks.vector else [directive]
    return braced("", [*declarations, *head, *lines]) if declarations else head + lines


def _schedule(context: Context, loop: For) -> str:
    how = loop.marks.threads
    assert how is not None
    chunk = how.chunk and Text(str(how.chunk))
    if loop.marks.chunks:
        counts = (maximum((each.last - each.start) // each.step + 1, 0) for each in band(loop))
        trips = reduce(lambda a, b: infix(a, "*", b), map(context.indices.affine, counts))
        team = context.dialect.openmp_query("team", "omp_get_num_threads", 1)
        share = infix(trips, "/", infix(Text(str(loop.marks.chunks)), "*", team))
        chunk = infix(share, "+", Text("1"))
    return f"schedule({how.schedule}{f', {chunk}' if chunk else ''})"


def _operator(context: Context, accumulator: Accumulator, declarations: dict[str, None]) -> str:
    op, dtype = accumulator.op, accumulator.cell.dtype
    if isinstance(form := INTRINSICS[op].c[dtype.kind], Operator):
        return form.symbol
    if not dtype.is_inexact:
        return "min" if op in LEAST else "max"
    # OpenMP's own min and max drop NaNs, and clang's start from the largest finite number. Its own
    # product of complex numbers needs libatomic.
    assert isinstance(form, Formula)
    name = f"{context.names.prefix}{op.replace('.', '_')}_of_{dtype}"
    operands = {"x": "omp_out", "y": "omp_in"}
    combiner = IDENTIFIER.sub(
        lambda found: operands[found[0]], "x * y" if dtype.is_complex else form.value
    )
    start = context.values.literal(identity(op, dtype))
    declarations[
        f"#pragma omp declare reduction({name}: {context.dialect.type(dtype)}: "
        f"omp_out = {combiner}) initializer(omp_priv = {start})"
    ] = None
    return name
