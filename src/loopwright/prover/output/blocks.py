"""What a block does, and what the original in it does, each as a routine."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from pycparser import c_ast

from loopwright.frontend.c.syntax import Node
from loopwright.ir.affine import FALSE, affine
from loopwright.ir.types import DType
from loopwright.prover.output.sources import ORIGINAL, BlockSource, Origin
from loopwright.prover.output.twins import TwinReader
from loopwright.prover.reading.loops import JumpTarget
from loopwright.prover.reading.trees import parts_of
from loopwright.prover.reading.values import Holder
from loopwright.prover.routine import Routine

# After the name of a variable, it is the cell in which a routine leaves that variable's value.
FINAL = "#final"
_LONG = affine(2**56)


class BlockReader(TwinReader):
    """The variables that the block names are parameters. The `dead` ones are not read after it."""

    source: BlockSource
    dead: Collection[str]
    has_fallen_back = False
    _stored_to: frozenset[Holder] = frozenset()

    def read(self, original: Routine | None) -> None:
        """The block if the `original` is given, and else that."""
        self.source.require_plain_file()
        self._declare_variables(original)
        self._outer = {name: e for name, e in self.names.items() if isinstance(e, Holder)}
        self.inputs = set(self._outer.values())
        self.own_arrays = {e for e in self._outer if self.source.origin(e) is Origin.AUTOMATIC}
        self._entry, self._first = self.here(), self.mark()[0]
        self._given = set(self.routine.arrays)
        self.names = self.names.new_child()
        self.returns = JumpTarget(-1)
        code = self.source.old_code if original is None else self.source.new_code
        self.run_all(code.block_items or ())
        for name in self.names.maps[0] if original is None else ():
            if name not in self.source.exports and self.source.is_named_later(name):
                raise self.refusal(f"`{name}` is used after the block, which does not declare it")
        for name in self.discarded if original is not None else ():
            raise self.refusal(f"the block changes `{name}`, which only the original may")
        outputs = (self.source.assigned & self._outer.keys()).difference(self.dead)
        for name in () if self.has_fallen_back else sorted({*self.source.exports, *outputs}):
            self._leave(self._holder(name))

    @property
    def discarded(self) -> list[str]:
        """The dead variables and arrays that have been changed."""
        stored = {each.array for each in self.routine.actions[self._first :]}
        return [
            name
            for name, each in sorted(self._outer.items())
            if name in self.dead
            and (each.home.buffer.name in stored if each.home else each in self._stored_to)
        ]

    def assign(self, holder: Holder, value: Any, node: Node | None = None) -> None:
        if node is not None:
            self._stored_to |= {holder}
        super().assign(holder, value, node)

    def _assigned(self) -> set[str]:
        return self.source.assigned

    def _declare_variables(self, original: Routine | None) -> None:
        if original is not None:
            self._inherit(original)
        for variable in self.source.variables:
            node = self.source.tree(variable)
            self.place, kind = node.coord, self.type_of(node.type)
            is_array = isinstance(node.type, c_ast.ArrayDecl) and variable.kind != "parameter"
            if node.name in self.dead and (
                is_array or not self.source.is_named_elsewhere(variable)
            ):
                self.names[node.name] = holder = self.variable(node.name, kind, node)
                # It may have what an earlier run of the block left in it.
                self.routine.stale |= {holder.home.buffer.name} if holder.home else set()
                if holder.home and is_array and original is None:
                    # Then the proof holds too where a macro makes it longer.
                    array = self.routine.arrays[holder.home.buffer.name]
                    self.routine.arrays[array.name] = replace(
                        array, shape=(_LONG, *array.shape[1:])
                    )
                continue
            self.routine.parameters.append(passed := self._passed(node.name, node, kind))
            self._bind(node, passed, kind, original)

    def _leave(self, holder: Holder) -> None:
        if not isinstance(holder.type, DType):
            raise self.refusal(f"the pointer `{holder.name}` may have moved")
        name = holder.name + FINAL
        self.put(self.allocated(name, holder.type, None, argument=name), self.fetched(holder))

    def _statement(self, node: Node) -> None:
        if isinstance(node, c_ast.ID) and node.name == ORIGINAL:
            self._fall_back()
        elif isinstance(node, c_ast.Return) and not self.calls:
            raise self.refusal("a `return` from the region")
        else:
            super()._statement(node)

    def _fall_back(self) -> None:
        """The original then does what it does in the input, whatever overlaps or overflows."""
        if not self.is_at_top or self.concurrent_level:
            raise self.refusal("it is not plain when the original runs")
        named = {e.name for e in parts_of(self.source.old_code) if isinstance(e, c_ast.ID)}
        for name in sorted(named):
            if self.names.get(name) is not self._outer.get(name):
                raise self.refusal(f"the block hides `{name}` from the original")
        is_same = all(self.known.get(holder) == was for holder, was in self._entry.known.items())
        for action in self.routine.actions[self._first :]:
            touched = (self.routine.arrays[name] for name in action.statement.arrays)
            is_same &= action.array not in self._given and not self.routine.outlives(action.array)
            is_same &= not any(each.shape for each in touched)
        if not is_same:
            raise self.refusal("the original may run after new code has been at its data")
        self.has_fallen_back, self.where = True, FALSE
