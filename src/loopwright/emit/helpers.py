"""The paragraphs of helpers.c, each known by the names that it defines."""

import functools
import re
from importlib import resources
from typing import NamedTuple

PREFIX = "lw_"
_NAME = re.compile(r"\b(?:lw|LW)_(\w+)")


class Paragraph(NamedTuple):
    """Names are without their prefix. It `needs` those of earlier paragraphs."""

    text: str
    needs: tuple[str, ...]

    def rows(self, prefix: str) -> list[str]:
        return _NAME.sub(lambda found: prefixed(prefix, found[1]), self.text).splitlines()


def prefixed(prefix: str, name: str) -> str:
    """A macro's name is in capitals throughout."""
    return (prefix.upper() if name.isupper() else prefix) + name


@functools.cache
def paragraphs() -> dict[str, Paragraph]:
    source = resources.files(__package__).joinpath("helpers.c").read_text("utf-8")
    found: dict[str, Paragraph] = {}
    for text in source.strip().split("\n\n"):
        names = dict.fromkeys(_NAME.findall(text))
        paragraph = Paragraph(text, tuple(name for name in names if name in found))
        found |= {name: paragraph for name in names if name not in found}
    return found
