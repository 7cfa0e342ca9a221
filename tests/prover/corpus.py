"""The pairs of pairs.toml, as C files."""

import re
import shlex
import subprocess
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

_HEADERS = {
    "assert.h": r"\bassert\b",
    "math.h": r"\b(fma|fmaxf|expf?|fabs|INFINITY)\b",
    "stdlib.h": r"\b(malloc|calloc|aligned_alloc|abort|size_t|NULL)\b",
    "string.h": r"\bmem(cpy|set)\b",
}
_MACROS = """\
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
"""


def c_file(text):
    """Headers take longer to read than all else, so it has only those that it needs."""
    needed = (f"#include <{name}>\n" for name, uses in _HEADERS.items() if re.search(uses, text))
    return "".join(needed) + _MACROS + text


@dataclass(frozen=True)
class Pair:
    name: str
    original: str
    body: str
    verdict: str
    fp: str = "strict"
    above: str = ""

    @property
    def head(self):
        return next(line for line in self.original.splitlines() if " f(" in line)

    @property
    def rewritten(self):
        return f"{self.above}{self.head}\n{{\n{self.body}}}\n"


def pairs(spoilt=False):
    table = tomllib.loads(Path(__file__).with_name("pairs.toml").read_text())
    for case in table["case"]:
        original = table["originals"][case["original"]]
        details = case["verdict"], case.get("fp", "strict"), case.get("above", "")
        pair = Pair(case["name"], original, case["rewritten"], *details)
        if not spoilt:
            yield pair
        for number, (old, new, verdict) in enumerate(case.get("spoilt", ()) if spoilt else ()):
            assert old in pair.body, pair.name
            body = pair.body.replace(old, new, 1)
            yield replace(pair, name=f"{pair.name}-{number}", body=body, verdict=verdict)


def replays(program, folder):
    """Whether a witness shows its difference, when it is built as its first lines say."""
    (folder / "witness.c").write_text(program)
    command = re.search(r"cc (.*) &&", program)[1].replace("THIS_FILE", "witness.c")
    subprocess.run(["cc", *shlex.split(command)], cwd=folder, check=True)
    done = subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True)
    return done.returncode == 1 and done.stdout.startswith(("value:", "fault:", "hang:", "race:"))
