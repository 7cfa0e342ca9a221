"""The functions in which a pragma or an attribute takes back the flags' floating-point leave."""

import re
from collections.abc import Iterator

from loopwright.frontend.c.declarations import Scanner
from loopwright.frontend.c.tokens import after, texts

# Each compiler ignores the other's.
_PRAGMAS = {
    False: re.compile(r"#pragma GCC (optimize|push_options|pop_options)"),
    True: re.compile(r"#pragma (STDC FP_CONTRACT|clang fp|float_control|clang optimize)"),
}
# These options of gcc's `optimize` do not matter, since NaNs and infinities are always kept.
_HARMLESS = re.compile(
    r'"[-f]*(no-)?(finite-math-only|math-errno|unroll-loops|tree-vectorize)"|[(),]'
)


def with_own_rules(scanner: Scanner, *, is_clang: bool) -> set[str]:
    """Their names."""
    found = set() if is_clang else set(_attributed(scanner))
    bodies = {each.body.start: each for each in scanner.functions if each.body}
    # Whether a pragma is in force, with the states that a `pop` would bring back.
    states, at = [False], 0
    while at < len(scanner.tokens):
        if (function := bodies.get(at)) and function.body:
            inner = map(scanner.text, function.body)
            if states[-1] or any(map(_PRAGMAS[is_clang].match, inner)):
                found.add(function.name)
            at = function.body.stop
        elif _PRAGMAS[is_clang].match(pragma := scanner.text(at)):
            states += states[-1:] * ("push" in pragma)
            if "pop" in pragma:
                states = states[:-1] or [False]
            elif not re.search(r"push_options|\( ?push ?\)", pragma):
                states[-1] = True
        at += 1
    return found


def _attributed(scanner: Scanner) -> Iterator[str]:
    """Each name in a declaration that has gcc's `optimize`, which may be a prototype."""
    tokens, ends = scanner.tokens, (";", "{", "}", "")
    for at, token in enumerate(tokens):
        if token.text in ("optimize", "__optimize__") and scanner.text(at + 1) == "(":
            options = texts(tokens[at + 1 : after(tokens, at + 1)])
            for step in () if all(map(_HARMLESS.fullmatch, options)) else (-1, 1):
                near = at
                while (word := scanner.text(near := near + step)) not in ends:
                    yield word
