"""A function's own file, preprocessed and renamed, so that it can stand beside the other."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from loopwright.frontend.c.declarations import Declaration
from loopwright.frontend.c.tokens import TOKEN, texts
from loopwright.prover.reading.source import CFunction

_REPLACED = {"malloc": "lw_malloc", "free": "lw_free", "_mm_free": "lw_free", "register": ""}
_TIGHT = re.compile(r" (?=[;,\])])|(?<=[(\[]) |(?<=[\w\]]) (?=\[)")


def system_headers(source: CFunction) -> Iterator[str]:
    own = list(source.unit.files)
    for file in source.unit.sources:
        for each in file.directives:
            name = "".join(each.words[2:-1])
            if each.words[:2] == ("include", "<") and not any(e.endswith(name) for e in own):
                yield name


def excerpt(
    source: CFunction, suffix: str, edits: Mapping[int, tuple[str, str | None, str]] = {}
) -> str:
    """An edit has what goes before a token, in its place, and after it."""
    declared = source.scanner.file_scope.names.values()
    defined = (e for e in declared if source.is_users(e) and (e.kind != "function" or e.body))
    names = _REPLACED | {(word := each.name.split()[-1]): word + suffix for each in defined}
    skipped = {at for each in _unreached(source) for at in _extent(each)}
    lines: list[list[str]] = []
    last, depth = None, 0
    for at, token in enumerate(source.tokens):
        if token.file not in source.unit.files or at in skipped:
            continue
        before, text, after = edits.get(at, ("", None, ""))
        text = token.text if text is None else text
        depth -= text == "}"
        if text.startswith("#"):
            text = TOKEN.sub(lambda word: names.get(word[0], word[0]), text)
            lines += [[each] for each in (before, text, after) if each]
            last = None
            continue
        if last != (last := (token.file, token.line)):
            lines.append(["    " * depth])
        lines[-1] += filter(None, (before, names.get(text, text), after))
        depth += text == "{"
    spelled = (line[0] + _tidy(" ".join(line[1:])) for line in lines)
    return "\n".join([f"/* {as_comment(source.unit.source.name)}, preprocessed */", *spelled])


def _tidy(line: str) -> str:
    return line if '"' in line or "'" in line else _TIGHT.sub("", line)


def as_comment(text: str) -> str:
    return re.sub(r"[^\w./ +:`-]", "_", text)


def _extent(function: Declaration) -> range:
    assert function.body is not None
    return range(function.specifiers.start, function.body.stop + 1)


def _unreached(source: CFunction) -> list[Declaration]:
    """The user's functions that the one in question does not need, such as `main`."""
    left = {each.name: each for each in source.scanner.functions if source.is_users(each)}
    values = (each.initializer for each in source.scanner.file_scope.names.values())
    waiting = [
        source.declaration.name,
        *(word for each in values for word in texts(source.span(each))),
    ]
    while waiting:
        if (found := left.pop(waiting.pop(), None)) is not None:
            waiting += texts(source.span(_extent(found)))
    return list(left.values())
