"""Fresh names."""

from collections.abc import Container, Iterator
from itertools import count


def fresh(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or the first of `wanted_2`, `wanted_3`, ... that is free."""
    return next(name for name in variants(wanted) if name not in taken)


def variants(wanted: str) -> Iterator[str]:
    return (wanted if number == 1 else f"{wanted}_{number}" for number in count(1))
