"""OpenMP's directives, as text."""

from loopwright.frontend.c.tokens import words_of

# These run their statement on other threads.
_SPAWNING = frozenset(("parallel", "teams", "target", "task", "taskloop"))


def starts_team(pragma: str) -> bool:
    return not _SPAWNING.isdisjoint(words_of(pragma))
