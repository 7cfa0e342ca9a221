"""Tiny, thin, medium and large calls of a kernel, in the proportions of its own inputs."""

from typing import NamedTuple

import numpy as np

from loopwright.auto.cycles import cycles
from loopwright.frontend.kernel import program_of
from loopwright.ir.code import For, items
from loopwright.ir.target import Target
from loopwright.poly.loopgen import generate
from loopwright.testing.interpreter import Machine
from loopwright.testing.sizes import Sizer

# In statement instances. The large call is first, so that new threads find their cores.
_WORK = {"large": 10**8, "medium": 10**6, "small": 10**4, "tiny": 100}
KINDS = (*_WORK, "thin")
_THIN_WORK, _CONSIDERABLE = 2 * 10**6, 10**5
_THIN = (1, 2, 3)
_MOST_CELLS, _MOST_MODELLED_CELLS = 2 * 10**7, 2 * 10**8
_HALVINGS, _SAMPLES = 9, 64


class Shape(NamedTuple):
    """`loops` has the sizes that bound loops, and `knobs` all that a caller chooses."""

    kind: str
    loops: dict[str, int]
    knobs: dict[str, int]
    arrays: dict[str, tuple[int, ...]]


class Shaper:
    def __init__(self, case):
        self._program = program = program_of(case.kernel)
        self._sizer, self._usual = Sizer(program), case.arguments()
        loops = [item for item in items(generate(program)) if isinstance(item, For)]
        bounding = {name for loop in loops for name in loop.start.names | loop.last.names}
        sizes = Machine(program, self._usual).sizes
        self._full = {name: sizes[name] for name in self._sizer.knobs if name in bounding}

    def shapes(self, kinds=KINDS):
        found = [self._shape(kind, work, {}) for kind, work in _WORK.items() if kind in kinds]
        cuts = ({name: size} for name in self._full for size in _THIN if "thin" in kinds)
        found += [self._shape("thin", _THIN_WORK, cut) for cut in cuts]
        return list({str(each.knobs): each for each in found if each}.values())

    def sizes_for(self, work):
        """All the program's, for a call that is only modelled and so may have larger arrays."""
        return self._scaled(work, {}, _MOST_MODELLED_CELLS).sizes

    def arguments(self, shape):
        """The usual ones, cut or repeated. A corner of a definite matrix is definite too."""
        return [
            _fitted(usual, shape.arrays[name]) if np.ndim(usual) else shape.knobs.get(name, usual)
            for name, usual in zip(self._program.parameters, self._usual, strict=True)
        ]

    def _shape(self, kind, work, cut):
        best = self._scaled(work, cut, _MOST_CELLS)
        if best is None or self._work(best) < (_CONSIDERABLE if cut else 1):
            return None
        return Shape(kind, {name: best.knobs[name] for name in self._full}, best.knobs, best.shapes)

    def _scaled(self, work, cut, most_cells):
        """All sizes but those `cut` are raised to the one power that gives about that work."""
        low, high, best = 0, 4 if cut else 2, None
        for _ in range(_HALVINGS):
            power = (low + high) / 2
            found = self._sizing({n: round(size**power) for n, size in self._full.items()} | cut)
            if found and self._work(found) <= work and found.cells <= most_cells:
                low, best = power, found
            else:
                high = power
        return best

    def _work(self, sizing):
        """A sizing's own is that of a box round each statement, far too much for a window."""
        sizes = {name: np.full(_SAMPLES, n, float) for name, n in sizing.sizes.items()}
        return cycles(self._program, sizes, Target()).instances.mean()

    def _sizing(self, loops):
        return self._sizer.near(dict.fromkeys(self._sizer.knobs, 1), loops)


def _fitted(array, shape):
    corner = array[tuple(map(slice, shape))]
    missing = [(0, wanted - had) for wanted, had in zip(shape, corner.shape, strict=True)]
    return np.pad(corner, missing, "wrap")
