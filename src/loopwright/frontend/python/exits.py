"""Where `break`, `continue` and `return` lead, and what the variables hold there.

    for i in range(n):                  which, i_left = 0, 0
        if a[i] < 0:                    block:
            break               ->          for i in range(n):
    use(i)                                      if a[i] < 0: which, i_left = 1, i; exit
                                        use(i_left if which == 1 else n - 1)

Both are named by a `Let`, so the paths meet as those of a branch with an affine test do. A store to
one of them remains only if something needs it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from loopwright.frontend.python.code_builder import BlockLabel, OptionalStore
from loopwright.frontend.python.frame import Frame
from loopwright.frontend.python.joins import join, outliving
from loopwright.frontend.python.states import Variables
from loopwright.frontend.python.values import Cell, integer
from loopwright.ir.affine import Affine, affine, var
from loopwright.ir.code import Let
from loopwright.ir.expr import Holds
from loopwright.ir.types import i64


@dataclass(frozen=True)
class _Record:
    """An integer that exits store in `cell`, and that is `name` after the block."""

    cell: Cell
    name: str
    # What it is if none of them does. That too must lie within the limits of `name`.
    default: Affine


@dataclass(frozen=True)
class _Arrival:
    variables: Variables
    # For each loop that was left, where its iterator stood.
    iterators: dict[str, _Record]


class ExitTarget:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._b = frame, frame.b
        self._arrivals: list[_Arrival] = []
        self._which: _Record | None = None

    @contextmanager
    def block(self) -> Iterator[None]:
        """The code that `leave` leaves."""
        b, entry, lets = self._b, dict(self._frame.variables), set(self._b.sizes.lets)
        with b.collect() as code, b.block() as label:
            self._label: BlockLabel = label
            yield
        records = [each for arrival in self._arrivals for each in arrival.iterators.values()]
        records += [self._which] if self._which else []
        for record in records:
            self._store(record, record.default)
        b.code += [*code, *(Let(record.name, record.cell, b.place) for record in records)]
        if self._arrivals:
            self._join(entry, b.sizes.lets.keys() - lets - {record.name for record in records})

    def leave(self) -> None:
        b, iterators = self._b, {}
        for name in b.scope.iterators[self._label.depth :]:
            iterators[name] = self._record(f"{name}_left", *b.limits(var(name), var(name)))
            self._store(iterators[name], var(name))
        self._arrivals.append(_Arrival(dict(self._frame.variables), iterators))
        self._which = self._which or self._record("exit", affine(0), None)
        self._store(self._which, affine(len(self._arrivals)))
        b.exit(self._label)
        self._frame.reachable = False

    def _record(self, stem: str, low: Affine | None, high: Affine | None) -> _Record:
        b = self._b
        return _Record(
            b.cell(stem, i64), b.sizes.name_data(stem, low, high), low or high or affine(0)
        )

    def _store(self, record: _Record, value: Affine) -> None:
        self._b.emit(OptionalStore(record.cell, integer(value).expr, self._b.place, numbered=False))

    def _join(self, entry: Variables, gone: set[str]) -> None:
        frame = self._frame
        assert self._which is not None
        for number, arrival in enumerate(self._arrivals, 1):
            last = {name: var(record.name) for name, record in arrival.iterators.items()}
            variables = {
                name: each if each is entry.get(name) else outliving(frame, each, last, gone)
                for name, each in arrival.variables.items()
            }
            if frame.reachable:
                join(frame, Holds(var(self._which.name) >= number), variables, frame.variables)
            else:
                frame.variables, frame.reachable = variables, True
