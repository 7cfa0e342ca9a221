"""The words of an OpenMP directive."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from loopwright.frontend.c.tokens import CHANGES, TOKEN, Token, after, is_name, pieces, texts

_NAMES = re.compile(
    r"(parallel )?(for simd|for|sections)\b|(parallel|simd|section|single|master|masked"
    r"|critical|atomic|barrier)\b"
)
_HINTS = {"schedule", "simdlen", "proc_bind", "num_threads", "nontemporal", "order", "shared"}
_CLAUSES = _HINTS | {"private", "firstprivate", "lastprivate", "reduction", "collapse", "default"}
_CLAUSES |= {"nowait", "if", "safelen", "update", "relaxed", "seq_cst", ""}
_QUERIES = ("omp_get_max_threads", "omp_get_num_procs", "omp_in_parallel")


class Reduced(NamedTuple):
    """An item of a `reduction` clause, with the words of its array section."""

    operator: str
    name: str
    section: list[str]


@dataclass(frozen=True)
class OpenMpPragma:
    """Each clause has its name, and the words in its brackets."""

    name: str
    clauses: tuple[tuple[str, tuple[str, ...]], ...]

    @staticmethod
    def of(text: str) -> OpenMpPragma | None:
        """`text` follows `#pragma`."""
        words = TOKEN.findall(text)
        if words[:1] != ["omp"] or not (found := _NAMES.match(" ".join(words[1:]))):
            return None
        tokens = [Token(word, "", 0) for word in words[1 + len(found[0].split()) :]]
        clauses, at = [], 0
        while at < len(tokens):
            name = tokens[at].text if tokens[at].text != "(" else ""
            at += bool(name)
            end = after(tokens, at) if texts(tokens[at : at + 1]) == ["("] else at
            clauses += [(name, tuple(texts(tokens[at + 1 : max(end - 1, at)])))] * (name != ",")
            at = end
        return OpenMpPragma(found[0], tuple(clauses))

    def having(self, name: str) -> list[tuple[str, ...]]:
        return [words for each, words in self.clauses if each == name]

    def variables(self, name: str) -> list[str]:
        return [word for words in self.having(name) for word in words if word != ","]

    @property
    def reductions(self) -> Iterator[Reduced]:
        for symbol, _, *words in self.having("reduction"):
            tokens = [Token(word, "", 0) for word in words]
            for part in pieces(tokens, 0, len(tokens), ","):
                name, *section = texts(tokens[part.start : part.stop])
                yield Reduced(symbol, name, section)

    def unknown_clause(self) -> str | None:
        """The first that has no meaning here, or may have an effect."""
        for name, words in self.clauses:
            calls = {a for a, b in pairwise(words) if is_name(a) and b == "("}
            is_pure = calls <= {*_QUERIES, "sizeof"} and not {*words} & {*CHANGES}
            is_pure &= name == "reduction" or not {*words} & {"[", "->"}
            is_plain = name != "default" or words in (("shared",), ("none",))
            is_plain &= name not in ("private", "firstprivate", "lastprivate") or ":" not in words
            if not (name in _CLAUSES and is_pure and is_plain):
                return f"{name}({' '.join(words)})"
        return None
