"""The OpenMP directives of a concurrent loop, and the floating-point modes of its team.

Rounding and flushing to zero are modes of each thread, and gcc's runtime does not pass them on. So
each member of a team takes the caller's for its share of the loop, and then returns to its own.
"""

from loopwright.emit.context import Context
from loopwright.emit.reductions import Plan
from loopwright.emit.text import braced
from loopwright.ir.nest import For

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


def simd_directive(plan: Plan, depth: int) -> str:
    return " ".join(["#pragma omp simd", *_collapse(depth), *plan.clauses])


def in_a_team(
    context: Context,
    lines: list[str],
    loop: For,
    plan: Plan,
    *,
    depth: int,
    simd: bool,
    copied: list[str],
    worth: str | None,
) -> list[str]:
    """The lines of `depth` loops, shared out if that is `worth` it. Each thread has `copied`."""
    how = loop.loop.threads
    assert how is not None
    swap = context.dialect.macro("swap_modes", _SWAP.splitlines())
    ask = context.dialect.macro("callers_modes", _CALLERS.splitlines())
    callers, own = map(context.names.fresh, ("modes", "own_modes"))
    team = ["#pragma omp parallel", f"firstprivate({', '.join([*copied, callers])})"]
    team += [f"if(parallel: {worth})"] * (worth is not None)
    schedule = f"schedule({how.schedule}{f', {how.chunk}' if how.chunk else ''})"
    # The reductions are the loop's, so that they too are combined under the caller's modes.
    share = ["#pragma omp for", *["simd"] * simd, *_collapse(depth), schedule, *plan.clauses]
    directive = " ".join([*share, "nowait"])
    member = [
        f"const unsigned {own} = {swap}({callers});",
        *plan.thread_before,
        *(context.dialect.simd(directive, dispensable=False) if simd else [directive]),
        *lines,
        *plan.thread_after,
        f"(void){swap}({own});",
    ]
    return [f"const unsigned {callers} = {ask}({worth or 1});", " ".join(team), *braced("", member)]


def _collapse(depth: int) -> list[str]:
    return [f"collapse({depth})"] * (depth > 1)
