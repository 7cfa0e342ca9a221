"""Vectors that a loop makes shorter, as `active = active[keep]` does.

Each stays at the start of its home, and a variable holds its length. Those that begin equally long
share that variable until a pass finds them apart, so that nothing need compare their lengths.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from loopwright.frontend.python.builder import Builder
from loopwright.frontend.python.nests import variable
from loopwright.frontend.python.values import Tensor
from loopwright.ir.affine import Affine, affine, maximum, minimum
from loopwright.ir.expr import Access, Index


@dataclass(frozen=True)
class _Length:
    cell: Access
    first: Affine
    names: list[str]


class ShrinkingVectors:
    def __init__(self, b: Builder, site: Hashable, homes: Mapping[str, Tensor]) -> None:
        """This is before the loop."""
        self._b, self._site, self._lengths = b, site, list[_Length]()
        found = {name: b.findings.get("shrinks", site, name) for name in homes}
        for name, first in ((name, home.shape[0]) for name, home in homes.items() if found[name]):
            for each in self._lengths:
                is_apart = b.findings.get("apart", site, each.names[0], name)
                if not is_apart and b.assume(first.equals(each.first)):
                    each.names.append(name)
                    break
            else:
                cell = variable(b, "length", Index(b.length(first)))
                self._lengths.append(_Length(cell, first, [name]))

    def current(self, homes: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The homes, each as long as its vector is now."""
        b, found = self._b, dict(homes)
        for each in self._lengths:
            room = minimum(*(self._room(homes[name]) for name in each.names))
            length = b.let("length", each.cell, affine(0), room)
            found |= {name: replace(homes[name], shape=(length,)) for name in each.names}
        return found

    def takes(self, name: str, old: Tensor, new: Tensor) -> bool:
        """Whether the home of the `old` array has room for the `new` one, which is not as long."""
        b = self._b
        if old.ndim != 1 or not b.holds(new.shape[0] <= maximum(self._room(old), 0)):
            return False
        b.findings.note("shrinks", self._site, name)
        return True

    def _room(self, home: Tensor) -> Affine:
        assert isinstance(home.element, Access)
        return self._b.arrays[home.element.array].extents[0]

    def resize(self, left: Mapping[str, Tensor]) -> None:
        """Record the lengths of the vectors that an iteration has `left`."""
        b = self._b
        for each in self._lengths:
            leader, *others = each.names
            (length,) = left[leader].shape
            for name in (e for e in others if not b.holds(left[e].shape[0].equals(length))):
                b.findings.note("apart", self._site, leader, name)
            b.assign(each.cell, Index(b.length(length)))
