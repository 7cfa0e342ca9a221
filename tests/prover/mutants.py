"""Spoil a right rewrite in one place, and hold the prover's verdict against an oracle.

    python -m tests.prover.mutants [COUNT [SEED]]

The oracle shares no code with the prover. It builds both functions as libraries, and calls them on
arrays with wide margins. With several threads, each gives way to the others at its first branches.
"""

import ctypes
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from loopwright.prover.answer import answer
from loopwright.prover.reading.source import CFunction
from tests.prover.corpus import c_file, pairs, replays

_COUNTED = r"for \((\w+ )?(\w+) = ([^;]+); \2 < ([^;&]+); \2\+\+\)"
# By kind: patterns, each with what may take the place of one match.
MUTATIONS = {
    "bound": [
        (r"(for .*?)<(?![=<])", [r"\1<="]),
        (r"(for .*?)<=", [r"\1<"]),
        (r"(for .*?< [^;]+);", [r"\1 - 1;", r"\1 + 2;"]),
        (r"(for \([^;]*= [^;]+);", [r"\1 + 1;", r"\1 - 1;"]),
        (r"(?<![\w.])(\d+)(?![\w.])", [r"(\1 + 1)", r"(\1 - 1)", r"(\1 * 2)"]),
        (r"\bmin\(", ["max("]),
    ],
    "subscript": [
        (r"\[([^\]\[]+)\]", [r"[\1 + 1]", r"[\1 - 1]", "[0]"]),
        (r"\[([^\]\[]+)\]\[([^\]\[]+)\]", [r"[\2][\1]"]),
        (r"(\[[^\]\[]*)\b[ijk]\b", [r"\1i", r"\1j", r"\1k"]),
    ],
    "clause": [
        (r" (private|firstprivate|reduction|safelen)\([^)]*\)", [""]),
        (r"firstprivate", ["private"]),
        (r"#pragma omp (barrier|atomic|critical|for).*", [""]),
        (r"(#pragma omp for)$", [r"\1 nowait"]),
        (r"^( *for \((int )?\w+ =)", [r"#pragma omp parallel for\n\1"]),
    ],
    "guard": [
        (r"\bif \((.*)\)$", ["if (1)", "if (0)", r"if (!(\1))"]),
        (r"(if .*?[<>])(?![=<>])", [r"\1="]),
        (r"&&", ["||"]),
        (r"\b(return|continue|break);", [";"]),
    ],
    "operator": [
        (r" \+ ", [" - ", " * "]),
        (r" - ", [" + "]),
        (r" \* ", [" + "]),
        (r" [-+*/]= ", [" = ", " -= "]),
        (r" / ", [" * "]),
    ],
    "type": [
        (r"\bdouble(?= \w)", ["float", "int"]),
        (r"\bfloat(?= \w)", ["double"]),
        (r"\b(int|long|size_t)(?= \w)", ["unsigned char", "unsigned", "short"]),
    ],
    "order": [
        (r"^( +)([^\n#]*;)\n\1([^\n#]*;)$", [r"\1\3\n\1\2"]),
        (r"^( +)(for [^\n{]*)\n( +)(for [^\n{]*\))", [r"\1\4\n\3\2"]),
        (_COUNTED, [r"for (\1\2 = (\4) - 1; \2 >= \3; \2--)"]),
    ],
    "large": [
        (r"(for .*?< [^;&]+);", [r"\1 - (n > LARGE);"]),
        (r"\[([^\]\[]*\b([ijk])\b[^\]\[]*)\]", [r"[\1 - (\2 == LARGE)]"]),
        (r"^( +)(\w+\[[^\n]*=[^\n]*;)$", [r"\1if (n != LARGE + 1) \2"]),
    ],
}
_TYPES = {"int": np.intc, "long": np.int64, "size_t": np.uintp, "char": np.uint8}
_TYPES |= {"float": np.float32, "double": np.float64}
_BUILD = "cc -O0 -w -fopenmp -ffp-contract=off -fsanitize-coverage=trace-pc -shared -fPIC -x c -"
_GIVING_WAY = """
int sched_yield(void), gives_way;
__attribute__((no_sanitize_coverage)) void __sanitizer_cov_trace_pc(void)
{ if (gives_way > 0) gives_way--, sched_yield(); }
"""
_MARGIN, _MOST_CELLS = 512, 200_000


def mutant(pair, dice):
    """Its kind, and the pair; or None if the pattern that was drawn is not in it."""
    kind = dice.choice(list(MUTATIONS))
    pattern, replacements = dice.choice(MUTATIONS[kind])
    if not (matches := list(re.finditer(pattern, pair.body, re.MULTILINE))):
        return None
    found = dice.choice(matches)
    new = found.expand(dice.choice(replacements)).replace("LARGE", str(dice.randrange(600, 5000)))
    body = pair.body[: found.start()] + new + pair.body[found.end() :]
    return None if body == pair.body else (kind, replace(pair, body=body))


def _built(text, path):
    command = [*_BUILD.split(), "-o", path, "-Wl,--no-undefined", "-lm"]
    source = (c_file(text) + _GIVING_WAY).encode()
    return subprocess.run(command, input=source, capture_output=True).returncode == 0


def _parameters(pair):
    """The element type of each, and whether it is an array."""
    for each in re.search(r"f\((.*)\)", pair.head)[1].split(","):
        word = next(word for word in re.findall(r"\w+", each) if word in _TYPES)
        yield _TYPES[word], "*" in each or "[" in each


def _calls(pair, count):
    """Sizes, and the number of threads."""
    dice = random.Random(0)
    for size in (0, 1, 2, 3, 4, 5, 9, 19):
        yield [size] * count, 1
    for _ in range(8):
        yield [dice.randrange(1, 40) for _ in range(count)], 1
    constants = {int(each) for each in re.findall(r"\b\d+\b", pair.body)} | {256}
    for size in (each for c in sorted(constants) if c > 8 for each in (c + 1, 2 * c + 3)):
        yield from (([size if k == at else 3 for k in range(count)], 1) for at in range(count))
    for sizes in ([6] * count, [40] + [3] * (count - 1)):
        yield from [(sizes, 3)] * ("#pragma omp" in pair.body)


def _outcome(library, pair, sizes, threads):
    """What a call leaves in its arrays, margins included, and its result."""
    dice, given, arguments, arrays = np.random.default_rng(0), iter(sizes), [], []
    cells = int(np.prod(sorted(each + 1 for each in sizes)[-2:]))
    cells = cells if "[n][n]" not in pair.head.replace("restrict ", "") else (sizes[0] + 1) ** 2
    if cells > _MOST_CELLS:
        return []
    for dtype, is_array in _parameters(pair):
        if is_array:
            length, is_real = cells + 2 * _MARGIN, np.dtype(dtype).kind == "f"
            values = dice.uniform(-1, 2, length) if is_real else dice.integers(0, 4, length)
            arrays.append(values.astype(dtype))
            arguments.append(ctypes.c_void_p(arrays[-1][_MARGIN:].ctypes.data))
        else:
            value = 0.7 if np.dtype(dtype).kind == "f" else next(given)
            arguments.append(np.ctypeslib.as_ctypes_type(dtype)(value))
    result = _TYPES.get(pair.head.split()[0])
    library.f.restype = result and np.ctypeslib.as_ctypes_type(result)
    ctypes.CDLL("libgomp.so.1").omp_set_num_threads(threads)
    ctypes.c_int.in_dll(library, "gives_way").value = 60 * (threads > 1)
    return [*arrays, np.array(library.f(*arguments) or 0, result or int)]


def _compare(pair, paths):
    old, new = map(ctypes.CDLL, paths)
    count = sum(np.dtype(t).kind != "f" and not is_array for t, is_array in _parameters(pair))
    is_exact = pair.fp == "strict" and "reduction" not in pair.original
    for sizes, threads in _calls(pair, count):
        outcomes = _outcome(old, pair, sizes, 1), _outcome(new, pair, sizes, threads)
        for one, other in zip(*outcomes, strict=True):
            if is_exact and not np.array_equal(one, other, equal_nan=True):
                return 1
            finite = np.isfinite(one)
            if not np.allclose(other[finite], one[finite], rtol=1e-4, atol=1e-6):
                return 1
    return 0


def oracle_differs(pair, paths):
    """A crash is a difference, and so is a call that does not end."""
    if not (child := os.fork()):
        status = 2
        try:
            os.environ["OMP_WAIT_POLICY"] = "passive"
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, 0.5)
            # Threads that wait for one another use no CPU time.
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(10)
            status = _compare(pair, paths)
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status != 2, f"the oracle failed on {pair.name}"
    return status != 0


def judged(seed, folder):
    """For each mutant that the oracle shows to differ: its kind, the outcome, and the pair."""
    dice, seen, originals = random.Random(seed), set(), {}
    right = [each for each in pairs() if each.verdict == "equal" and "(void)" not in each.head]
    while True:
        if (drawn := mutant(dice.choice(right), dice)) is None or drawn[1] in seen:
            continue
        kind, pair = drawn
        seen.add(pair)
        if pair.original not in originals:
            path = folder / f"original{len(originals)}.c"
            path.write_text(c_file(pair.original))
            assert _built(pair.original, f"{path}.so")
            originals[pair.original] = CFunction(str(path), "f"), f"{path}.so"
        original, library = originals[pair.original]
        paths = library, str(folder / "mutant.so")
        if _built(pair.rewritten, paths[1]) and oracle_differs(pair, paths):
            (folder / "mutant.c").write_text(c_file(pair.rewritten))
            found = answer(original, CFunction(str(folder / "mutant.c"), "f"), pair.fp)
            outcome = {"equal": "FALSE PROOF", "differs": "refuted"}.get(found.verdict, "unproven")
            if found.program is not None and not replays(found.program, folder):
                outcome = "NO REPLAY"
            yield kind, outcome, pair, found.message


def main(count=1000, seed=0):
    tally = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for _, (kind, outcome, pair, message) in zip(range(count), judged(seed, Path(folder))):  # noqa: B905
            tally[kind, outcome] += 1
            if outcome != "refuted":
                print(f"{outcome}: {kind} in {pair.name}\n{message}\n{pair.body}", flush=True)
    for (kind, outcome), number in sorted(tally.items()):
        print(f"{kind:10} {outcome:12} {number}")
    return any(outcome.isupper() for _, outcome in tally)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
