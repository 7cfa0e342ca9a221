"""Which C compiler to use. It both reads C sources and builds what is generated."""

import functools
import os
import shlex
import shutil
from enum import Enum, auto

from loopwright.ir.errors import CompileError

INSTALL = (
    "Loopwright needs gcc, or clang with libomp: on Debian or Ubuntu, `apt install gcc`. "
    "The variable CC chooses the compiler."
)


class Unasked(Enum):
    """What a compiler makes of a loop that has no pragma."""

    NO_VECTORS = auto()
    EXACT_VECTORS = auto()
    # Also for sums of reals, choices and calls of libm.
    ANY_VECTORS = auto()


def compiler_command() -> tuple[str, ...]:
    """The one that `CC` names, which may hold flags too; or else gcc, clang or cc."""
    return _find(os.environ.get("CC", ""), os.environ.get("PATH"))


@functools.cache
def _find(setting: str, path: str | None) -> tuple[str, ...]:
    try:
        words = shlex.split(setting)
    except ValueError as error:
        raise CompileError(f"CC={setting} is not a command: {error}") from None
    for name in words[:1] or ("gcc", "clang", "cc"):
        if found := shutil.which(os.path.expanduser(name), path=path):
            return os.path.abspath(found), *words[1:]
    missing = f"CC names `{words[0]}`, which was not found" if words else "no C compiler was found"
    raise CompileError(f"{missing}. {INSTALL}")
