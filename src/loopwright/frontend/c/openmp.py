"""OpenMP's directives: their names and clauses, and which of them new loops can stand for."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from loopwright.frontend.c.tokens import (
    CHANGES,
    OPENMP,
    Token,
    after,
    is_name,
    pieces,
    texts,
    words_of,
)

# The directives that a region may hold. No name comes after one that starts with it.
_LOOPS = ("parallel for simd", "parallel for", "for simd", "for", "simd")
_BLOCKS = ("parallel sections", "parallel", "sections", "section", "single", "master")
_EXCLUSIVE = ("critical", "atomic", "ordered")
_READ = (*_LOOPS, *_BLOCKS, *_EXCLUSIVE, "barrier", "flush")
# These apply to no statement.
_STANDALONE = re.compile(
    r"(barrier|flush|taskwait|taskyield|cancel|cancellation|threadprivate|declare|scan|depobj|error"
    r"|nothing|interop|target (update|enter|exit)|ordered .*\b(depend|doacross))\b"
)
# A block can be the statement of one of these.
_OVER_A_BLOCK = frozenset(
    (
        "parallel",
        "section",
        "single",
        "master",
        "masked",
        "critical",
        "ordered",
        "task",
        "taskgroup",
    )
)
_FORMS = frozenset(("for", "loop", "taskloop", "sections", "simd"))
# These run their statement on other threads.
_SPAWNING = frozenset(("parallel", "teams", "target", "task", "taskloop"))
# No `omp parallel` or call of the runtime may stand inside these.
_CONFINING = frozenset(("simd", "loop", "order", "target", "teams", "distribute", "tile", "unroll"))
# After a directive's name, one of these makes it another directive.
_COMBINING = frozenset(("loop", "taskloop", "master", "masked"))
# Clauses that change no result.
HINTS = ("schedule", "safelen", "simdlen", "aligned", "nontemporal", "order", "proc_bind")
_FLUSHING = ("seq_cst", "acq_rel", "acquire", "release")
_PURE = ("sizeof", "omp_get_max_threads", "omp_get_num_procs", "omp_in_parallel")


@dataclass(frozen=True)
class Clause:
    """`name(a, b : c)` has the parts `a, b` and `c`."""

    name: str
    parts: tuple[tuple[str, ...], ...]

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(word for part in self.parts for word in part)

    @property
    def variables(self) -> list[str]:
        """Those in the list of a clause that shares or privatises, without their sections."""
        listed = self.parts[0 if self.name == "linear" else -1] if self.parts else ()
        return [item[0] for item in _split(listed, ",") if item]


@dataclass(frozen=True)
class Construct:
    """A directive. `name` is empty if it is not one that a region may hold."""

    name: str
    clauses: tuple[Clause, ...]

    @staticmethod
    def of(pragma: str) -> Construct:
        words = words_of(pragma)
        spaced = " ".join([*words, ""])
        name = next((each for each in _READ if spaced.startswith(f"{each} ")), "")
        clauses = tuple(_clauses(words[len(name.split()) :]))
        is_other = any(clause.name in _COMBINING for clause in clauses)
        return Construct("" if is_other else name, clauses)

    def having(self, *names: str) -> list[Clause]:
        return [clause for clause in self.clauses if clause.name in names]

    def variables(self, *names: str) -> list[str]:
        return [variable for clause in self.having(*names) for variable in clause.variables]

    def __contains__(self, word: str) -> bool:
        """Whether its name has this word."""
        return word in self.name.split()

    @property
    def reductions(self) -> dict[str, str]:
        """The operator of each variable that it reduces."""
        clauses = (each for each in self.having("reduction") if each.parts[1:])
        return {name: each.parts[0][-1] for each in clauses for name in each.variables}

    @property
    def is_share(self) -> bool:
        """Whether one thread runs its block, or each of its iterations."""
        return any(word in self for word in ("for", "section", "single", "master"))

    @property
    def is_exclusive(self) -> bool:
        return self.name in _EXCLUSIVE

    @property
    def signals(self) -> bool:
        """Whether it may order what two threads do outside it."""
        return self.name in ("flush", "ordered") or bool(self.having(*_FLUSHING))

    @property
    def waits(self) -> bool:
        """Whether the team meets at its end."""
        meets = any(word in self for word in ("for", "sections", "single", "barrier"))
        return meets and not self.having("nowait")


def has_effects(words: Sequence[str]) -> bool:
    is_called = (is_name(a) and a not in _PURE and b == "(" for a, b in pairwise(words))
    return any(is_called) or any(word in CHANGES for word in words)


def is_standalone(pragma: str) -> bool:
    return pragma.startswith(OPENMP) and bool(_STANDALONE.match(pragma, len(OPENMP)))


def takes_any_statement(pragma: str) -> bool:
    """Whether it is a directive that needs no loop, and gives its statement no special form."""
    names = [clause.name for clause in _clauses(words_of(pragma))]
    needs_form = not _FORMS.isdisjoint(names)
    return pragma.startswith(OPENMP) and names[0] in _OVER_A_BLOCK and not needs_form


def confines(pragma: str) -> bool:
    """Whether nothing inside it can be a region."""
    is_ours = pragma.startswith(OPENMP)
    words = (clause.name for clause in _clauses(words_of(pragma)))
    return not _CONFINING.isdisjoint(words) if is_ours else pragma.startswith("#pragma acc")


def starts_team(pragma: str) -> bool:
    return any(clause.name in _SPAWNING for clause in _clauses(words_of(pragma)))


def privatised(pragma: str) -> list[str]:
    kinds = ("private", "firstprivate", "lastprivate", "linear", "reduction")
    return Construct.of(pragma).variables(*kinds)


def words_read(token: str) -> list[str]:
    """A token's words, without the variables of which a directive only says who sees them."""
    if not token.startswith(OPENMP):
        return [token]
    clauses = (each for each in _clauses(words_of(token)) if each.name not in ("private", "shared"))
    return [word for clause in clauses for word in clause.words]


def why_confined(pragma: str, loops: int, unnamed: Collection[str]) -> str | None:
    """Why new loops cannot stand inside a construct, `loops` deep in its statement.

    They would name the variables `unnamed`, which the region only reaches through its helpers.
    """
    for clause in _clauses(words_of(pragma)):
        if clause.name in _CONFINING:
            return f"no threads may start inside `{pragma}`"
        if clause.name in ("collapse", "ordered") and clause.words:
            depth = "".join(clause.words).strip("()")
            if not depth.isdigit() or int(depth) > loops:
                return f"`{pragma}` may apply to its loops"
        is_default = clause.name == "default" and clause.words != ("shared",)
        for name in unnamed:
            if is_default or (name in clause.variables and clause.name != "shared"):
                return f"`{pragma}` would apply to the `{name}` that a helper uses"
    return None


def _clauses(words: list[str]) -> Iterator[Clause]:
    tokens, at = _tokens(words), 0
    while at < len(words):
        name = words[at] if is_name(words[at]) else ""
        start = at + bool(name)
        at = after(tokens, start) if words[start : start + 1] == ["("] else at + 1
        inside = words[start + 1 : at - 1]
        if name or inside:
            yield Clause(name, tuple([tuple(inside)] if "?" in inside else _split(inside, ":")))


def _split(words: Collection[str], separator: str) -> list[tuple[str, ...]]:
    tokens = _tokens(words)
    parts = pieces(tokens, 0, len(tokens), separator)
    return [tuple(texts(tokens[part.start : part.stop])) for part in parts]


def _tokens(words: Collection[str]) -> list[Token]:
    return [Token(word, "", 0) for word in words]
