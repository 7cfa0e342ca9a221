"""Forward substitution of integer variables, through all but loops: see `propagation`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from loopwright.ir.code import (
    Assign,
    Block,
    Code,
    Exit,
    If,
    Item,
    Let,
    While,
    arrays_written,
    bodies,
    items,
)
from loopwright.ir.expr import Access, Call, Const, Expr, arrays_read
from loopwright.normalise.induction import (
    Induction,
)
from loopwright.normalise.jumps import always_exits
from loopwright.normalise.scalars import is_small, with_values

_LONG_RUN = 16
Known = dict[str, Expr]


class LoopForm(IntEnum):
    """What the iterator of a loop is. Each form serves where the one before does not."""

    VARIABLE = 0
    # It counts up to a number of trips that is computed first.
    TRIPS = 1
    # It counts until an exit is taken.
    OPEN = 2


@dataclass(frozen=True)
class Integers:
    """The integer scalars of some code."""

    cells: Mapping[str, Access]
    # Those that have a value before it.
    inputs: Collection[str]
    # Those whose values are known before it runs.
    constants: Collection[str]
    # The storage, of any kind, that may not exist where the code does not touch it.
    indirect: Collection[str]
    # Whether to replace those that a loop steps other than by its last statement.
    derives: bool
    # Those that keep their assignments whatever reads them.
    stored: set[str] = field(default_factory=set)
    # By label.
    forms: dict[str, LoopForm] = field(default_factory=dict)


class Substituter(ABC):
    """Walks code forwards with the values that are `known`. Only `indices` may have one."""

    def __init__(self, changing: Collection[str], indices: set[str], integers: Integers) -> None:
        self._changing, self._indices, self._integers = set(changing), indices, integers
        self.inductions: dict[str, Induction] = {}
        # The index variables that were read where their value was not known.
        self.unknown: set[str] = set()
        self._symbols = self._trials = 0
        # Each label round the current item, with the induction variables of its loop. Those are
        # stored only as the loop is left.
        self._open: list[tuple[str, list[str]]] = []

    @abstractmethod
    def loop(self, loop: While, known: Known) -> Code: ...

    def block(self, code: Code, known: Known) -> Code:
        """`known` is brought up to date."""
        result: list[Item] = []
        for item in code:
            match item:
                case Assign():
                    result += self._set(item, known)
                case Let(_, value):
                    result.append(replace(item, value=self._value(value, known)))
                case If():
                    result.append(self._if(item, known))
                case While():
                    result += self.loop(item, known)
                case Block(label, body):
                    result.append(replace(item, body=self._inside(label, [], body, known)))
                    forget(known, arrays_written(body))
                case Exit():
                    result += (*self._leaving(item, known), item)
        return tuple(result)

    def _inside(self, label: str, variables: list[str], body: Code, known: Known) -> Code:
        self._open.append((label, variables))
        result = self.block(body, known)
        self._open.pop()
        return result

    def _is_deferred(self, name: str, depth: int | None = None) -> bool:
        return any(name in variables for _, variables in self._open[:depth])

    def _leaving(self, item: Exit, known: Known) -> Iterator[Assign]:
        depth = max(at for at, (label, _) in enumerate(self._open) if label == item.label)
        for name in dict.fromkeys(n for _, variables in self._open[depth:] for n in variables):
            if not self._is_deferred(name, depth):
                cell = self._integers.cells[name]
                yield Assign(cell, self._value(cell, known), item.place, numbered=False)

    def _if(self, item: If, known: Known) -> If:
        test, names = self._value(item.test, known), arrays_written((item,))
        before = {name: known[name] for name in names if name in known}
        arms, ends = [], []
        for arm in bodies(item):
            arms.append(self.block(arm, known))
            end = {name: known.pop(name) for name in names if name in known}
            ends += [] if always_exits(arm) else [end]
            known.update(before)
        forget(known, names)
        if ends and self._integers.derives:
            # The symbols of an arm mean nothing outside it.
            inner = self._symbols_in(arms[0] + arms[1])
            agreed = (each for each in ends[0].items() if ends[-1].get(each[0]) == each[1])
            known.update({name: v for name, v in agreed if inner.isdisjoint(arrays_read(v))})
        return If(test, arms[0], arms[1], item.place)

    def _symbols_in(self, code: Code) -> set[str]:
        found = {item.name for item in items(code) if isinstance(item, Let)}
        for loop in (self.inductions[e.iterator] for e in items(code) if isinstance(e, While)):
            found |= arrays_read(loop.iterator, loop.end, loop.count, loop.trips)
        return found

    def _set(self, item: Assign, known: Known) -> Code:
        name, value = item.target.array, self._value(item.value, known)
        if name not in self._indices:
            target = self._value(item.target, known)
            assert isinstance(target, Access)
            return (replace(item, target=target, value=value),)
        # A variable whose value is known from this code has been stored to already.
        is_sparing = item.if_changed and known.get(name, item.target) == item.target
        if self._is_stable(item.value, known) and is_small(value):
            known[name] = _shortened(value)
        else:
            known.pop(name, None)
            self._lose({name})
        return (
            () if self._is_deferred(name) else (replace(item, value=value, if_changed=is_sparing),)
        )

    def _is_stable(self, expr: Expr, known: Known) -> bool:
        """Whether what it stands for now does not change with later assignments."""
        return (arrays_read(expr) & self._changing) <= known.keys()

    def _value(self, expr: Expr, known: Known) -> Expr:
        self._lose(self._indices.intersection(arrays_read(expr)) - known.keys())
        return with_values(expr, known)

    def _lose(self, names: set[str]) -> None:
        self.unknown |= names
        # Only the size of a value can make it unknown here, and not in the trial before.
        if not self._trials and any(map(self._is_deferred, names)):
            raise RecursionError

    def _symbol(self, like: Access) -> Access:
        self._symbols += 1
        return replace(like, array=f"{like.array}#{self._symbols}")


def _shortened(value: Expr) -> Expr:
    """A long run of `k++` adds one constant."""
    rest, total, count = value, 0, 0
    while isinstance(rest, Call) and rest.op in ("add", "sub") and isinstance(rest.args[1], Const):
        total += int(rest.args[1].value) * (1 if rest.op == "add" else -1)
        rest, count = rest.args[0], count + 1
    if count < _LONG_RUN or abs(total) >> (value.dtype.bits - (value.dtype.kind == "int")):
        return value
    return Call("add" if total >= 0 else "sub", (rest, Const(abs(total), value.dtype)), value.dtype)


def forget(known: Known, names: Collection[str]) -> None:
    for name in names:
        known.pop(name, None)
