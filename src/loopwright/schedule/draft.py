"""What a step works on: the program, with its nodes found by the names that users know."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from loopwright.ir.affine import Affine, Condition
from loopwright.ir.control import written_controls
from loopwright.ir.errors import NotApplicable
from loopwright.ir.frozen import cached_property, frozen
from loopwright.ir.names import NodeName, variants
from loopwright.ir.program import Array, Program
from loopwright.ir.statement import Purpose
from loopwright.ir.tree import (
    Address,
    Body,
    Leaf,
    Loop,
    Node,
    body_at,
    loops,
    loops_along,
    map_leaves,
    node_at,
    splice,
)
from loopwright.ir.types import FpMode
from loopwright.poly.positions import occupied


@dataclass(frozen=True)
class Site:
    """One copy of a loop."""

    address: Address
    loop: Loop

    @property
    def depth(self) -> int:
        return len(self.address) - 1

    @property
    def sign(self) -> int:
        return -1 if self.loop.descending else 1

    def value(self, leaf: Leaf) -> Affine:
        """The loop's iterator, as a function of the leaf's."""
        return leaf.positions[self.depth] * self.sign

    def points(self, program: Program) -> Condition:
        """The positions, in this loop and those around it, at which anything in it runs."""
        return occupied(program, self.loop.leaves, self.depth + 1)

    def children(self) -> list[Site]:
        """The loops directly inside."""
        inside = enumerate(self.loop.body)
        return [Site((*self.address, at), node) for at, node in inside if isinstance(node, Loop)]

    def encloses(self, address: Address) -> bool:
        return len(address) > len(self.address) and address[: len(self.address)] == self.address

    def moved(self, positions: Callable[[Leaf], Iterable[Affine]], count: int = 1) -> Body:
        """The loop's body, with new positions in place of the `count` from this loop's on."""
        return repositioned(self.loop.body, self.depth, count, positions)


def repositioned(
    body: Body, depth: int, count: int, positions: Callable[[Leaf], Iterable[Affine]]
) -> Body:
    def move(leaf: Leaf) -> Leaf:
        old = leaf.positions
        return replace(leaf, positions=(*old[:depth], *positions(leaf), *old[depth + count :]))

    return map_leaves(body, move)


def replaced(program: Program, changes: Iterable[tuple[Address, Body]], count: int = 1) -> Program:
    """With `count` siblings replaced at each of some addresses, none of them inside another."""
    body = program.body
    for address, new in sorted(changes, key=lambda change: change[0], reverse=True):
        body = splice(body, address, new, count)
    return program.with_body(body)


@frozen
class Outside:
    """The `programs` that a scop or a window lies in, and its arrays that their other code uses."""

    programs: tuple[Program, ...] = ()
    shared: frozenset[str] = frozenset()

    def around(self, inner: Program, program: Program) -> Outside:
        """For `inner`, which was taken out of the `program` that lies in this."""
        users, inside = program.users, inner.statement.keys()
        shared = {name for name in inner.array if not users[name] <= inside}
        return Outside((*self.programs, program), self.shared | shared)


class Draft:
    """`retired` maps each name that a step consumed to its successors."""

    def __init__(
        self, program: Program, fp: FpMode, retired: dict[str, tuple[str, ...]], outside: Outside
    ) -> None:
        self.program, self.fp, self.retired, self.outside = program, fp, retired, outside
        self._given: set[str] = set()

    def of(self, program: Program) -> Draft:
        """A draft of another program in this one's place, which has given out no names yet."""
        return Draft(program, self.fp, self.retired, self.outside)

    def fresh(self, wanted: str) -> str:
        """A name that no loop, array, size or statement has or had."""
        parts = NodeName.parse(wanted)
        names = (parts._replace(stem=stem).node for stem in variants(parts.stem))
        name = next(name for name in names if not self._is_taken(name))
        self._given.add(name)
        return name

    def _is_taken(self, name: str) -> bool:
        is_reserved = name in self._given or name in self.retired
        return is_reserved or any(
            name in each.variables or name in each.labelled or name in each.node_names
            for each in (self.program, *self.outside.programs)
        )

    def derived(self, loop: str, suffix: str) -> str:
        """A fresh name such as `j_outer#1` from `j#1`."""
        name = NodeName.parse(loop)
        return self.fresh(name._replace(stem=f"{name.stem}_{suffix}").node)

    def name_of(self, node: Node) -> str:
        return node.name if isinstance(node, Loop) else self.program.statement[node.statement].label

    def purpose_of(self, node: Node) -> Purpose:
        if isinstance(node, Loop):
            return Purpose.VALUE
        return self.program.statement[node.statement].purpose

    def is_auxiliary(self, node: Node) -> bool:
        """Whether it holds nothing that a script needs to know of: only masks, checks, and the
        flags and bounds of loops."""
        program = self.program
        statements = (program.statement[leaf.statement] for leaf in node.leaves)
        return all(each.is_auxiliary or each.target.array in self._steering for each in statements)

    @cached_property
    def _steering(self) -> set[str]:
        """The flags and bounds, and the scalars that serve only to compute bounds."""
        program = self.program
        if not program.has_controls:
            return set()
        controls = {each.name for each in program.arrays if each.is_control}
        scalars = {each.name for each in program.arrays if each.role == "local" and not each.shape}
        bounds = {name for name in controls if program.array[name].dtype.is_integer}
        read: dict[bool, set[str]] = {True: set(), False: set()}
        for each in program.statements:
            read[each.target.array in bounds].update(
                r.access.array for r in each.references[:-1] if r.path != ("kept",)
            )
        return controls | (scalars & read[True] - read[False])

    def with_controls(self, address: Address) -> list[Address]:
        """The node, with the siblings before it that set its flags and bounds, and those after it
        that run under a flag which it clears, as a loop's `else` does."""
        program, above, start = self.program, address[:-1], address[-1]
        body, stop = body_at(program.body, above), start + 1
        if not program.has_controls or isinstance(body[start], Leaf):
            return [address]

        def used(node: Node) -> set[str]:
            return {name for e in node.leaves for name in program.statement[e.statement].arrays}

        own, cleared = used(body[start]), written_controls(program, body[start].leaves)
        while start and isinstance(setter := body[start - 1], Leaf):
            target = program.statement[setter.statement].target.array
            if target not in own & self._steering:
                break
            own |= used(setter)
            start -= 1
        while stop < len(body) and not cleared.isdisjoint(used(body[stop])):
            stop += 1
        return [(*above, number) for number in range(start, stop)]

    def nodes(self, name: str) -> list[tuple[Address, Node]]:
        """Every copy of a loop or statement, or the one that `name@k` picks."""
        wanted = NodeName.parse(name)
        copies = self._copies(wanted.node)
        if (copy := wanted.copy) is None:
            found = [placed for each in copies for placed in each]
            return [placed for placed in found if not self._is_left_over(placed)] or found
        if not (copy.isdecimal() and len(copy) < 9 and int(copy) < len(copies)):
            raise NotApplicable(f'the copies of "{wanted.node}" are @0 to @{len(copies) - 1}')
        return copies[int(copy)]

    def name_at(self, address: Address) -> str:
        """What a step calls the node, with `@k` if it has copies."""
        name = self.name_of(node_at(self.program.body, address))
        copies = [address in dict(each) for each in self._copies(name)]
        return name if len(copies) == 1 else str(NodeName(name, copy=str(copies.index(True))))

    def _copies(self, name: str) -> list[list[tuple[Address, Node]]]:
        """What sets a mask is one copy with the store after it. What is left over comes last."""
        copies: list[list[tuple[Address, Node]]] = []
        is_open = False
        near = self.program.named(frozenset((name, *self.program.labelled.get(name, ()))))
        for address, node in sorted(near, key=self._is_left_over):
            if self.name_of(node) == name:
                copies += [] if is_open else [[]]
                copies[-1].append((address, node))
                is_open = self.purpose_of(node) is Purpose.MASK
        if not copies:
            raise self._unknown(name)
        return copies

    def _is_left_over(self, placed: tuple[Address, Node]) -> bool:
        """Whether it only runs checks, or is a loop that stays only for those or for a mask."""
        if isinstance(node := placed[1], Leaf):
            return self.purpose_of(node) is Purpose.CHECK
        return all(self.program.statement[leaf.statement].is_auxiliary for leaf in node.leaves)

    def sites(self, name: str) -> list[Site]:
        found = [Site(a, node) for a, node in self.nodes(name) if isinstance(node, Loop)]
        if not found:
            raise NotApplicable(f'"{name}" is a statement, not a loop')
        return found

    def counted(self, name: str) -> list[Site]:
        """The copies of a loop whose iterator the step needs to compute with."""
        for site in (sites := self.sites(name)):
            for each in loops_along(self.program.body, site.address)[-2:]:
                if each.is_grouping:
                    maker = "merge" if each.merged else "split into parts"
                    message = (
                        f'"{name}" comes from a {maker} over symbolic extents, so its iterator is '
                        f"not affine; take this step before the {maker}"
                        f"{'' if each.merged else ', or split by a factor'}"
                    )
                    raise NotApplicable(message, site.loop.place)
        return sites

    def rewritten(self, sites: list[Site], change: Callable[[Site], Loop | Body]) -> Program:
        changed = ((site.address, change(site)) for site in sites)
        return replaced(self.program, ((a, (n,) if isinstance(n, Loop) else n) for a, n in changed))

    def array(self, name: str) -> Array:
        visible = [each.name for each in self.program.arrays if not each.is_control]
        if name not in visible:
            known = _listed(visible)
            raise NotApplicable(f'there is no array named "{name}"; there are {known}')
        return self.program.array[name]

    def local(self, name: str) -> Array:
        if (array := self.array(name)).role != "local":
            owner = "an argument" if array.role == "argument" else "returned"
            raise NotApplicable(f'"{name}" is {owner}, so its storage is fixed; cache it first')
        return array

    def _unknown(self, name: str) -> NotApplicable:
        names = {loop.name: loop for _, loop in loops(self.program.body)}
        if name in self.retired:
            successors = _listed(self._successors(name)) or "nothing"
            return NotApplicable(
                f'"{name}" was consumed by an earlier step, which left {successors}'
            )
        known = map(NodeName.parse, (*names, *self.retired))
        if twins := sorted(n.node for n in known if n.stem == name and (n.tag or "").isdecimal()):
            return NotApplicable(f'"{name}" is ambiguous: say which of {_listed(twins)}')
        shown = (name for name, loop in names.items() if not loop.hidden)
        return NotApplicable(
            f'there is no loop or statement "{name}"; the loops are {_listed(shown)}'
        )

    def _successors(self, name: str) -> list[str]:
        if name not in self.retired:
            return [name]
        return list(
            {successor: 0 for next_ in self.retired[name] for successor in self._successors(next_)}
        )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def require_positive(name: str, number: int) -> None:
    if number < 1:
        raise NotApplicable(f"`{name}` must be at least 1, not {number}")
