"""Names for sizes, arrays and loops. The user's own take precedence, wherever they turn up."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import count

from loopwright.ir.affine import Affine, var


class NameTable:
    """Storage has a provisional name until it is known which of it the program needs."""

    def __init__(self, identifiers: Collection[str]) -> None:
        self._identifiers = frozenset(identifiers)
        self._loops = _Supply(identifiers)
        self._serial = count()
        self._users: dict[str, str] = {}
        self._suggestions: dict[str, str] = {}
        self._definitions: dict[str, set[Affine]] = {}

    def provisional(self, suggestion: str) -> str:
        return f"{suggestion}${next(self._serial)}"

    def claim(self, provisional: str, users: str) -> None:
        """Record that the user calls it `users`, unless they have named it already."""
        if "$" in provisional:
            self._users.setdefault(provisional, users)

    def suggest(self, provisional: str, name: str) -> None:
        """Record a better name than the one that it was made with."""
        if "$" in provisional:
            self._suggestions.setdefault(provisional, name)

    def define(self, users: str, value: Affine) -> None:
        """Record that the user computes a size."""
        self._definitions.setdefault(users, set()).add(value)
        if len(value.names) == 1 and value == var(*value.names):
            self.claim(min(value.names), users)

    @property
    def aliases(self) -> dict[str, Affine]:
        """The user's names for sizes that have one meaning throughout."""
        found = self._definitions.items()
        return {name: next(iter(v)) for name, v in found if len(v) == 1 and name.isidentifier()}

    def hand_over(self, old: str, new: str) -> None:
        """`new` takes the place of `old`, and the user's name for it unless it has one."""
        if old in self._users and "$" in new and new not in self._users:
            self._users[new] = self._users.pop(old)

    def stem(self, name: str) -> str:
        chosen = self._users.get(name) or self._suggestions.get(name)
        return _identifier(chosen or name.rpartition("$")[0] or name)

    def loop(self, suggestion: str) -> str:
        """A name for a loop that the user did not write, which no other loop has."""
        return self._loops.take(_identifier(suggestion))

    def settle(self, names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
        """Final names for the provisional ones among `names`, none of them `taken`."""
        provisional, supply = [name for name in names if "$" in name], _Supply(taken)
        final = {name: supply.take(self.stem(name)) for name in provisional if name in self._users}
        supply.taken |= self._identifiers
        return final | {n: supply.take(self.stem(n)) for n in provisional if n not in self._users}


class _Supply:
    """Gives `name`, `name_2`, `name_3`, ..., each once, going on from where it left off."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))

    def take(self, wanted: str) -> str:
        names = (wanted if k == 1 else f"{wanted}_{k}" for k in self._numbers[wanted])
        self.taken.add(name := next(name for name in names if name not in self.taken))
        return name


def _identifier(text: str) -> str:
    return text if text.isidentifier() else re.sub(r"\W+", "_", text).strip("_")
