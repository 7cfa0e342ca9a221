"""The account that a team keeps of the time that it saves.

A thread that another process has pushed off its core keeps the whole team waiting. So the threads'
CPU time at work is set against the time that passes. A team in debt rests, and the caller works
alone. Each rest in a row is longer, so finding out costs an ever smaller share.
"""

from loopwright.emit.context import Context
from loopwright.emit.text import Text, called, choice

# A region of the user's file can include no header. Clock 3 is CLOCK_THREAD_CPUTIME_ID.
_CLOCKS = r"""#if defined(_OPENMP) && defined(__linux__) && defined(__LP64__)
extern double omp_get_wtime(void);
extern int $clock(int, long *) __asm__("clock_gettime");
#define $seconds(of_thread) __extension__({ long $time[2] = {0, 0}; \
  (of_thread) ? ($clock(3, $time), (double)$time[0] + 1e-9 * (double)$time[1]) : omp_get_wtime(); })
#elif defined(_OPENMP)
extern double omp_get_wtime(void);
#define $seconds(of_thread) omp_get_wtime()
#else
#define $seconds(of_thread) 0.0
#endif"""
_ACCOUNT = r"""/* The seconds saved, when the rest ends, and how long it was. */
static __thread double $account[3];"""
_STARTS = r"""#define $team_starts() __extension__({ \
  const double $now = $seconds(0); $now >= $account[1] ? $now : 0; })"""
_ENDS = r"""#define $team_ends(started, busy) do { \
  const double $now = $seconds(0), $saved = $account[0] + (busy) - ($now - (started)); \
  if ($saved < -0.002) { \
    $account[2] = $account[2] < 1 ? 4 * $account[2] + 0.02 : $account[2]; \
    $account[1] = $now + $account[2]; \
  } else if ($saved > 0.01) $account[2] = 0; \
  $account[0] = $saved < -0.002 ? 0 : $saved > 0.01 ? 0.01 : $saved; } while (0)"""


class Account:
    """What stands `before` and `after` one team, which starts only if it is `worth` it."""

    def __init__(self, context: Context, worth: Text | None) -> None:
        macro = context.dialect.macro
        self._seconds = macro("seconds", _CLOCKS.splitlines())
        macro("account", _ACCOUNT.splitlines())
        starts = called(macro("team_starts", _STARTS.splitlines()))
        ends = macro("team_ends", _ENDS.splitlines())
        started, self._busy = map(context.names.fresh, ("started", "busy"))
        self.is_started = Text(f"{started} > 0")
        self.before = [
            f"const double {started} = {choice(worth, starts, Text('0')) if worth else starts};",
            f"double {self._busy} = 0;",
        ]
        self.clause = f"reduction(+: {self._busy})"
        self.after = [f"if ({self.is_started}) {called(ends, started, self._busy)};"]

    def timed(self, lines: list[str]) -> list[str]:
        start, end = (
            f"if ({self.is_started}) {self._busy} {op}= {self._seconds}(1);" for op in "-+"
        )
        return [start, *lines, end]
