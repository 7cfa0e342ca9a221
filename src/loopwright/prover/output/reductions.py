"""The reductions that the output declares, for the minima and maxima of reals."""

from __future__ import annotations

import re
from collections.abc import Iterator

from loopwright.emit.dialect import Dialect
from loopwright.emit.directives import declared_reduction
from loopwright.emit.values import Values
from loopwright.frontend.c.syntax import Node
from loopwright.frontend.c.tokens import TOKEN
from loopwright.ir.types import f32, f64
from loopwright.prover.output.buffers import BufferReader
from loopwright.prover.reading.state import Alias
from loopwright.prover.reading.values import Holder

_NAME = re.compile(r"\b(lw\d*_)(f?m(?:in|ax)|m(?:in|ax)imum)_of_(f32|f64)\b")


class ReductionReader(BufferReader):
    """A declaration counts only if its words are the emitter's, and only in its own scope."""

    def directed(self, pragma: Node, rest: Iterator[Node]) -> None:
        if found := _NAME.search(pragma.string):
            dialect, dtype = Dialect(found[1]), f32 if found[3] == "f32" else f64
            values = Values(dialect, from_c=False, widens=False)
            name, text = declared_reduction(dialect, values, found[2], dtype)
            if TOKEN.findall(text) == TOKEN.findall(pragma.string):
                self.names[f"reduction {name}"] = Alias(dtype)
                return
        super().directed(pragma, rest)

    def _operator(self, symbol: str, reduced: Holder) -> str:
        found = _NAME.fullmatch(symbol)
        if found and self.names.get(f"reduction {symbol}") == Alias(reduced.type):
            return found[2]
        return super()._operator(symbol, reduced)
