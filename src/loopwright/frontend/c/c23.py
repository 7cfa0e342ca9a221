"""C23's new spellings, in terms of what C11 and GNU C already had."""

import re
from collections.abc import Iterator, Mapping, Sequence

from loopwright.frontend.c.tokens import CHANGING, Token, after, is_name, outermost, texts

_KEYWORDS = {
    "alignas": "_Alignas",
    "alignof": "_Alignof",
    "bool": "_Bool",
    "constexpr": "const",
    "false": "( ( _Bool ) 0 )",
    "nullptr": "( ( void * ) 0 )",
    "static_assert": "_Static_assert",
    "thread_local": "_Thread_local",
    "true": "( ( _Bool ) 1 )",
    "typeof_unqual": "__typeof_unqual__",
}
_SEPARATED = re.compile(r"\.?\d.*'.*")


def has_keywords(predefined: Mapping[str, str]) -> bool:
    """Before C23 they are names that a program may use, as they are in any mode of gcc 12."""

    def number(name: str) -> int:
        return int(predefined.get(name, "0").rstrip("L"))

    is_old_gcc = "__clang__" not in predefined and 0 < number("__GNUC__") < 13
    return number("__STDC_VERSION__") > 201710 and not is_old_gcc


def in_older_c(tokens: Sequence[Token], keywords: bool) -> Iterator[Token]:
    """Compilers take attributes and digit separators even where they lack the `keywords`."""
    at = 0
    while at < len(tokens):
        token, end = tokens[at], at + 1
        words = [token.text]
        if token.text == "[" and texts(tokens[end : end + 1]) == ["["]:
            end = after(tokens, at)
            # The parser refuses those that mean something.
            meant = [word for word in texts(tokens[at:end]) if CHANGING.fullmatch(word)]
            words = ["__attribute__", "(", "(", *meant[:1], ")", ")"]
        elif "'" in token.text and _SEPARATED.fullmatch(token.text):
            words = [token.text.replace("'", "")]
        elif keywords and token.text in _KEYWORDS:
            words = _KEYWORDS[token.text].split()
        elif keywords and token.text == "auto" and (value := _initializer(tokens, at)):
            # After a comma an array has become a pointer, and qualifiers are gone.
            inner = texts(in_older_c(value, keywords))
            words = ["__typeof__", "(", "(", "(", "void", ")", "0", ",", *inner, ")", ")"]
        if words == [token.text]:
            yield token
        else:
            yield from (token._replace(text=word, typed=token.text) for word in words)
        at = end


def _initializer(tokens: Sequence[Token], auto: int) -> Sequence[Token]:
    """That of `auto x = ...`, from which `x` takes its type."""
    name = auto + 1 + (texts(tokens[auto + 1 : auto + 2]) == ["const"])
    before = tokens[auto - 1].text if auto else ""
    has_type = is_name(before) and before not in ("const", "constexpr", "static")
    match texts(tokens[name : name + 2]):
        case [variable, "="] if is_name(variable) and not has_type:
            ends = (at for at in outermost(tokens, name, len(tokens)) if tokens[at].text in ",;")
            return tokens[name + 2 : next(ends, name)]
    return ()
