"""The test for Ctrl-C in a kernel that Python calls."""

import functools
from importlib import resources

from loopwright.emit.context import Context
from loopwright.emit.text import Text, called

_MUST_STOP = [
    "static const volatile int *loopwright_flag(void);",
    "static int loopwright_attend(void) __attribute__((cold, noinline));",
    "#define $must_stop(flag) (__builtin_expect(*flag, 0) && loopwright_attend())",
]


@functools.cache
def support() -> list[str]:
    """The C that a file with polls ends in. Its headers' macros must not reach the kernels."""
    return resources.files(__package__).joinpath("signals.c").read_text("utf-8").splitlines()


class Polls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._flag: str | None = None

    def must_stop(self) -> Text:
        context = self._context
        if self._flag is None:
            self._flag = context.names.define("signalled")
            context.as_parameter[self._flag] = f"const volatile int *{self._flag}"
        context.dialect.has_polls = True
        return called(context.dialect.macro("must_stop", _MUST_STOP), context.variable(self._flag))

    def declarations(self) -> list[str]:
        """What the polls so far need."""
        return (
            [f"const volatile int *const {self._flag} = loopwright_flag();"] if self._flag else []
        )
