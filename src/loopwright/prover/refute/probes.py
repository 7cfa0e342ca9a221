"""Edits that make a rewrite tell when two of its threads reach one cell."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from pycparser.c_generator import CGenerator

from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import OPENMP, TOKEN
from loopwright.prover.check.doubts import Clash
from loopwright.prover.reading.interface import Reading
from loopwright.prover.reading.pragmas import OpenMpPragma
from loopwright.prover.reading.source import CFunction
from loopwright.prover.reading.trees import parts_of
from loopwright.prover.routine import Concurrency

Edits = dict[int, tuple[str, str | None, str]]
_KEPT_FOR_LANES = ("private", "firstprivate", "lastprivate", "reduction", "collapse")
_END_IN_BARRIERS = ("for", "for simd", "single", "sections")


def probing(source: CFunction, reading: Reading, clash: Clash) -> Edits:
    """OpenMP itself then says what is shared, and which thread runs what."""
    edits: dict[int, list[str | None]] = defaultdict(lambda: ["", None, ""])
    probes: dict[int, tuple[Node, int | None, int]] = {}
    for bit, (action, reference) in ((1, clash.first), (2, clash.second)):
        for each in (reading.mentions or {}).get(reference.access.array, ()):
            if each.statement == action.place and each.writes == reference.writes:
                which = probes.get(id(each.node), (None, None, 0))[2] | bit
                probes[id(each.node)] = each.node, each.cells, which
    spans = [(own, n, k) for node, n, k in probes.values() if (own := _span(source, node))]
    for span, cells, which in sorted(spans, key=lambda each: len(each[0])):
        opening = f"LW_CELL({which}," if cells is None else f"LW_CELLS({which}, {cells},"
        edits[span.start][0] = f"{opening} {edits[span.start][0]}"
        edits[span[-1]][2] = f"{edits[span[-1]][2]})"
    construct = clash.construct
    teams = [e for e in reading.routine.concurrency if e.kind == "team" and e.holds(clash.first[0])]
    kept = teams[0] if teams and construct.kind == "threads" else construct
    # Two loops may deal one iteration to two threads, unless both say `static`.
    chunks = count(1, int(construct.kind == "team"))
    for at, token in enumerate(source.tokens):
        if token.text.startswith("#pragma") and token.file in source.unit.files:
            before, text, after = _pragma(token.text, token.line == kept.place.line, kept, chunks)
            edits[at][:2] = before, text
            if after:
                end = source.scanner.body_end(at + 1) - 1
                edits[end][2] = (
                    f"{edits[end][2]} {after}" if after == "}" else f" {after}{edits[end][2]}"
                )
    return {at: (before or "", text, after or "") for at, (before, text, after) in edits.items()}


def _pragma(
    text: str, is_kept: bool, kept: Concurrency, chunks: Iterator[int]
) -> tuple[str, str, str]:
    """What goes before it, in its place, and after its statement."""
    pragma = OpenMpPragma.of(text.removeprefix("#pragma"))
    if is_kept and kept.kind in ("lanes", "ivdep"):
        # Lanes cannot be watched, so threads take their place.
        clauses = (
            tuple(each for each in pragma.clauses if each[0] in _KEPT_FOR_LANES) if pragma else ()
        )
        pragma = OpenMpPragma("parallel for", clauses)
    if pragma is None:
        return "", "", ""
    if pragma.name in ("critical", "atomic"):
        return "", text, ""
    is_teamwork = kept.kind == "team" and not pragma.name.startswith(("parallel", "simd"))
    if not (is_kept or is_teamwork):
        return "", "", ""
    name = pragma.name.removesuffix(" simd")
    is_static = any("static" in words for words in pragma.having("schedule"))
    dropped = ("safelen", "simdlen", "default", *(() if is_static else ("schedule",)))
    listed = [
        f"{key}({' '.join(words)})" if words else key
        for key, words in pragma.clauses
        if key not in dropped
    ]
    if name.endswith("for") and not is_static:
        listed.append(f"schedule(static, {next(chunks)})")
    text = OPENMP + " ".join([name, *listed])
    if is_kept:
        return "{ lw_region++;", text, "}"
    if name == "barrier":
        return "lw_phase(1);", text, ""
    has_barrier = pragma.name in _END_IN_BARRIERS and not pragma.having("nowait")
    return ("{", text, "lw_phase(1); }") if has_barrier else ("", text, "")


def _span(source: CFunction, node: Node) -> range | None:
    """The tokens of an expression. The parser knows only where some of its parts start."""
    wanted = [word for word in TOKEN.findall(CGenerator().visit(node)) if word not in "()"]
    near, tokens = min(_positions(source, node)), source.tokens
    for start in range(near, max(near - 24, 0), -1):
        words, depth, at = list[str](), 0, start
        while depth >= 0 and (len(words) < len(wanted) or (depth and tokens[at].text == ")")):
            depth += (tokens[at].text == "(") - (tokens[at].text == ")")
            words += [tokens[at].text] * (tokens[at].text not in "()")
            at += 1
        if words == wanted and not depth:
            return range(start, at)
    return None


def _positions(source: CFunction, node: Node) -> list[int]:
    found = []
    for part in parts_of(node):
        with suppress(KeyError):
            found.append(source.parser.position(part))
    return found
