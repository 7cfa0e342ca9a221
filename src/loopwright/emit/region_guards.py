"""The named conditions that let a region's new loops run, and the values that they test."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from loopwright.emit.names import identifiers
from loopwright.emit.text import COMPARISON, Text


class Guard(Enum):
    """In the order of their tests. Each may rely on those before it."""

    AS_BUILT = "is_as_built"
    SIZES = "sizes_fit"
    LARGE = "is_worthwhile"
    INDICES = "indices_fit"
    APART = "arrays_apart"


class _Constant(NamedTuple):
    c_type: str
    name: str
    value: str


class Guards:
    """A chain, in which each condition begins with the one before, so the last says it all."""

    def __init__(self, fresh: Callable[[str], str], first: str | None) -> None:
        self._fresh, self._last = fresh, first
        self._entries: list[_Constant | str] = []
        self._waiting: dict[Guard, list[str]] = {guard: [] for guard in Guard}
        self._seen: dict[str, Guard] = {}

    def require(self, guard: Guard, test: Text) -> None:
        if test.code != "1" and test.code not in self._seen:
            self._seen[test.code] = guard
            self._waiting[guard].append(test.within(COMPARISON))

    def has(self, guard: Guard) -> bool:
        return guard in self._seen.values()

    def so_far(self) -> str | None:
        """The variable that says whether all the tests up to here hold, if there are any."""
        for guard, tests in self._waiting.items():
            if tests:
                name = self._fresh(guard.value)
                chain = " && ".join(filter(None, (self._last, *tests)))
                self.add([f"const int {name} = {chain};"])
                self._last, self._waiting[guard] = name, []
        return self._last

    def if_so_far(self, value: Text, otherwise: str) -> str:
        """`value`, which is computed only then."""
        ok = self.so_far()
        return f"{ok} ? {value.within(COMPARISON)} : {otherwise}" if ok else value.code

    def constant(self, c_type: str, name: str, value: str) -> None:
        self._entries.append(_Constant(c_type, name, value))

    def add(self, lines: list[str]) -> None:
        self._entries += lines

    def lines(self, rest: list[str]) -> list[str]:
        """Then the `rest`. Constants that nothing uses are left out, as compilers warn."""
        used, rows = identifiers("\n".join(rest)), list[str]()
        following = None
        for entry in reversed(self._entries):
            if isinstance(entry, str):
                rows.append(entry)
                following = None
            elif entry.name in used:
                start = f"const {entry.c_type} "
                end = f", {rows.pop().removeprefix(start)}" if entry.c_type == following else ";"
                rows.append(f"{start}{entry.name} = {entry.value}{end}")
                following = entry.c_type
            used |= identifiers(rows[-1]) if rows else set()
        return [*reversed(rows), *rest]
