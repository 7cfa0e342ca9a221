"""Threads for a program that never asked for them.

Its object must link without an OpenMP runtime, so we refer to the runtime weakly. `threads.c` finds
out at start-up whether it is there, and if not, the source's loops run. For each weak reference the
object defines a symbol, by which `linking` knows to add the runtime.
"""

import re
from importlib.resources import files

from loopwright.dropin.linking import NEEDS

# What each block tests before it runs new loops.
IS_LINKED = "loopwright_is_linked()"
NO_RUNTIME = f"#define {IS_LINKED} 1\n"
TEAM = re.compile(r"\bomp\s+parallel\b")

_CALL = re.compile(r"(?<![\w.$])(?:GOMP_|__kmpc_|omp_(?:get|set|in|pause)_)\w+")
_REAL = "loopwright_real_"


def prelude(*, is_weak: bool) -> str:
    text = files(__package__).joinpath("threads.c").read_text()
    return f"#define LOOPWRIGHT_WEAK {int(is_weak)}\n{text}"


def announced(directive: str) -> str:
    """One of our `parallel` directives, which tells `threads.c` before it starts threads."""
    if not (clause := re.search(r"\bif\s*\((\s*parallel\s*:)?", directive)):
        return f"{directive} if(loopwright_starts(1))"
    end, depth = clause.end(), 1
    while depth := depth + (directive[end] == "(") - (directive[end] == ")"):
        end += 1
    test = directive[clause.end() : end]
    return f"{directive[: clause.end()]} loopwright_starts(!!({test})){directive[end:]}"


def weakened(assembly: str) -> str:
    """With weak references to the runtime, and the table of them."""
    queries = set(re.findall(r"(?m)^loopwright_(\w+):", assembly))

    def redirected(call: re.Match[str]) -> str:
        return f"loopwright_{call[0]}" if call[0] in queries else call[0]

    rows, called = assembly.split("\n"), dict[str, None]()
    for number, row in enumerate(rows):
        # A directive may hold the user's strings, and a comment their names.
        if re.match(r"\s+[a-z]", row):
            rows[number] = row = _CALL.sub(redirected, row).replace(_REAL, "")
            called |= dict.fromkeys(_CALL.findall(row))
    rows += [
        '.section .data.rel.ro,"aw"',
        ".balign 8",
        "loopwright_runtime:",
        f".quad {len(called)}",
    ]
    for name in called:
        rows += [f".weak {name}", f".weak {NEEDS}{name}", f".hidden {NEEDS}{name}"]
        rows += [f"{NEEDS}{name}:", f".quad {name}"]
    return "\n".join([*rows, ""])
