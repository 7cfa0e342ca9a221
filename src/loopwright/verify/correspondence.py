"""Which instance of an old program each instance of a new one stands for.

This is a claim, and the checker proves it: a wrong one costs a refusal and never a result. So it
may come from a step, or be guessed from two texts.
"""

from dataclasses import replace

from loopwright.ir.affine import Affine, Condition, all_of, var
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.poly.arithmetic import exists


@frozen
class Origin:
    """An old statement, and the values of its iterators as functions of a new statement's."""

    statement: str
    instance: tuple[Affine, ...]

    @staticmethod
    def of(old: Statement) -> "Origin":
        """For a new statement that has the old one's iterators among its own."""
        return Origin(old.name, tuple(map(var, old.iterators)))


@frozen
class Correspondence:
    """A statement that has an old one's name stands for it, iterator for iterator, whatever
    `origins` says. That has the origins of others, by name. The rest are *added*."""

    old: Program
    new: Program
    origins: tuple[tuple[str, Origin], ...] = ()

    @cached_property
    def _origins(self) -> dict[str, Origin]:
        return dict(self.origins)

    def origin(self, name: str) -> Origin | None:
        namesake = self.old.statement.get(name)
        return self._origins.get(name) if namesake is None else Origin.of(namesake)

    def original(self, name: str) -> Statement | None:
        """The old statement that a new one stands for."""
        if name not in self.old.statement and name in self._origins:
            name = self._origins[name].statement
        return self.old.statement.get(name)

    def restated(self, name: str) -> Statement | None:
        """Its `original`, with the domain and the accesses in terms of the new iterators."""
        old, origin = self.original(name), self.origin(name)
        if old is None or origin is None or origin == Origin.of(old):
            return old
        values = dict(zip(old.iterators, origin.instance, strict=True))
        return replace(old.substituted(values), domain=old.domain.substitute(values))

    def image(self, name: str) -> Condition:
        """The instances of its `original` that a new statement stands for."""
        new, old, origin = self.new.statement[name], self.original(name), self.origin(name)
        assert old is not None and origin is not None
        if origin == Origin.of(old):
            return exists(tuple(at for at in new.iterators if at not in old.iterators), new.domain)
        primed = {at: var(f"{at}'") for at in new.iterators}
        pairs = zip(old.iterators, origin.instance, strict=True)
        same = all_of(var(at).equals(value.substitute(primed)) for at, value in pairs)
        return exists(tuple(f"{at}'" for at in primed), new.domain.substitute(primed) & same)


def inherited(old: Program, new: Program) -> Correspondence:
    """What a step claims: each statement stands for its nearest ancestor in the old program."""
    origins = []
    for each in () if new.statements is old.statements else new.statements:
        if each.ancestors and each.name not in old.statement:
            known = [old.statement[name] for name in each.ancestors if name in old.statement]
            origins += [(each.name, Origin.of(nearest)) for nearest in known[-1:]]
    return Correspondence(old, new, tuple(origins))
