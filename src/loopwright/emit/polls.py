"""The test for Ctrl-C in a kernel that Python calls."""

from loopwright.emit.context import Context
from loopwright.emit.text import Text, called, infix
from loopwright.ir.affine import TRUE
from loopwright.ir.code import Poll

# Whoever loads the library points these at the functions of runtime/signals.c.
HOOKS = "loopwright_flag", "loopwright_attend"
_MUST_STOP = [
    '__attribute__((visibility("default"))) const volatile int *(*loopwright_flag)(void);',
    '__attribute__((visibility("default"))) int (*loopwright_attend)(void);',
    "__attribute__((cold, noinline)) static int $attend(void) { return loopwright_attend(); }",
    "#define $must_stop(is_up) (__builtin_expect(is_up, 0) && $attend())",
]


class Polls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._flag: str | None = None

    def must_stop(self, poll: Poll) -> Text:
        context = self._context
        if self._flag is None:
            self._flag = context.names.define("signalled")
            context.as_parameter[self._flag] = f"const volatile int *{self._flag}"
        is_up = Text(f"*{context.variable(self._flag)} {'!=' if poll.wakes else '>'} 0")
        if poll.when != TRUE:
            is_up = infix(context.indices.condition(poll.when), "&&", is_up)
        return called(context.dialect.macro("must_stop", _MUST_STOP), is_up)

    def declarations(self) -> list[str]:
        """What the polls so far need."""
        return (
            [f"const volatile int *const {self._flag} = loopwright_flag();"] if self._flag else []
        )
