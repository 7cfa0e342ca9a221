"""Fresh names, and the parts of the names by which scripts know loops and statements."""

from collections.abc import Container, Iterator
from itertools import count
from typing import NamedTuple


def fresh(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or the first of `wanted_2`, `wanted_3`, ... that is free."""
    return next(name for name in variants(wanted) if name not in taken)


def variants(wanted: str) -> Iterator[str]:
    return (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))


class NodeName(NamedTuple):
    """`j#1@0` has the `stem` j, a `tag` that tells it from other loops over j, and picks a `copy`.

    The tag and the copy are text, since they are whatever a user wrote.
    """

    stem: str
    tag: str | None = None
    copy: str | None = None

    @staticmethod
    def parse(text: str) -> "NodeName":
        node, at, copy = text.partition("@")
        stem, mark, tag = node.partition("#")
        return NodeName(stem, tag if mark else None, copy if at else None)

    @property
    def node(self) -> str:
        """The name that all the copies share."""
        return self.stem if self.tag is None else f"{self.stem}#{self.tag}"

    def tagged(self, tag: str) -> "NodeName":
        return self._replace(tag=tag if self.tag is None else f"{self.tag}#{tag}")

    def __str__(self) -> str:
        return self.node if self.copy is None else f"{self.node}@{self.copy}"
