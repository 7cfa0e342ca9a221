"""The call of a fragment. It either does all that its statements would, or nothing at all."""

import ast
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from loopwright.auto.config import makes_versions
from loopwright.fallback.liveness import Names
from loopwright.fallback.outlining import Outlined
from loopwright.fallback.pacing import Pacer
from loopwright.fallback.worth import fewest_cells
from loopwright.frontend.python.fragments import decoded
from loopwright.frontend.python.translate import Translation
from loopwright.ir.affine import TRUE
from loopwright.ir.errors import Blocker, CompileError
from loopwright.runtime.arguments import NDArray
from loopwright.runtime.bridge import DECLINED
from loopwright.runtime.strides import store_changes
from loopwright.specialisations import Refused, Specialisations

# In seconds. A crossing may be mostly overhead up to here, if C makes the call or if Python does.
_BRIEF, _BRIEF_IN_PYTHON = 20e-6, 1e-3
# For types that keep changing. Each second that CPython then needs pays for one more.
_TRANSLATIONS = 5
_LOOP_PERIOD, _FORMULA_PERIOD = 256, 16

# The position and the width of the cells of each argument that a program writes.
_Written: TypeAlias = list[tuple[int, int]]


class Crossing(Pacer):
    # Whether CPython may be as fast, however long it takes.
    _is_for_numpy = False

    def __init__(
        self,
        fragment: Outlined,
        make: Callable[[], Specialisations],
        floor: int,
        period: int = _LOOP_PERIOD,
    ) -> None:
        super().__init__(floor, period, is_resumable=isinstance(fragment.loop, ast.While))
        self.fragment, self.specialisations = fragment, make()
        self.crossed, self._is_paced = 0, makes_versions()
        # Why the latest attempt was declined, if it was.
        self.blockers: tuple[Blocker, ...] = ()
        # The translations that may fail after they have written to an argument.
        self._fallible: dict[int, tuple[Translation, _Written]] = {}

    def cross(
        self, namespace: dict[str, Any], size: int, inputs: Sequence[Any]
    ) -> list[Any] | None:
        """The values of the fragment's outputs, or None if CPython is to run the statements."""
        if not self.allows(size):
            return None
        began, saved = time.perf_counter(), _Backup()
        function, args = self.fragment.function(namespace), tuple(inputs)
        known = self.specialisations
        try:
            for translation, written in [*self._fallible.values()]:
                saved.add(translation.find(function, args), written)
            brief, result = _BRIEF, known.enter(known.entries, function, args)
            if result is DECLINED:
                known.most_translations = _TRANSLATIONS + int(self.declined_seconds)
                brief = _BRIEF_IN_PYTHON
                result = known.call(function, args, lambda *call: self._prepare(saved, *call))
        except Exception as error:
            if not _is_ours(error):
                raise
            # CPython then raises the error itself, if it is one, having written what comes before.
            saved.restore()
            place = self.fragment.source.place(self.fragment.source.tree)
            self.blockers = (
                error.blockers if isinstance(error, Refused) else (Blocker(place, str(error)),)
            )
            self.declined(size, time.perf_counter() - began)
            return None
        parts = iter(result or ())
        values = [_as_given(decoded(parts), args) for _ in self.fragment.outputs]
        self.crossed, self.blockers, seconds = self.crossed + 1, (), time.perf_counter() - began
        is_brief = seconds - 2 * saved.seconds < brief
        self.succeeded(
            size, seconds, is_doubtful=self._is_paced and (is_brief or self._is_for_numpy)
        )
        return values

    def _prepare(self, saved: "_Backup", translation: Translation, values: Sequence[Any]) -> None:
        program = translation.program
        if all(r.access.check == TRUE for each in program.statements for r in each.references):
            return
        positions = (k for k, name in enumerate(program.parameters) if name in program.written)
        written = [(k, values[k].itemsize) for k in positions]
        saved.add(values, written)
        # Only where arguments are apart can C make the call.
        if translation.sources == translation.paths:
            self._fallible[id(translation)] = translation, written


class FormulaCrossing(Crossing):
    """For statements on whole arrays, which NumPy runs fairly well. Their size counts as 1."""

    _is_for_numpy = True

    def __init__(
        self, fragment: Outlined, make: Callable[[], Specialisations], whole: Names
    ) -> None:
        super().__init__(fragment, make, 1, _FORMULA_PERIOD)
        self._whole = [k for k, name in enumerate(fragment.inputs) if name in whole]
        self.is_on, self._is_idle, self._fewest_cells = True, False, fewest_cells()

    def cross(
        self, namespace: dict[str, Any], size: int, inputs: Sequence[Any]
    ) -> list[Any] | None:
        cells = [inputs[k].size for k in self._whole if type(inputs[k]) is np.ndarray]
        if max(cells, default=0) < self._fewest_cells:
            self.is_on, self._is_idle, self.floor = bool(cells), True, 2
            return None
        if self._is_idle:
            self._is_idle, self.floor = False, 1
        return super().cross(namespace, size, inputs)


class _Backup:
    """What some arrays held before a call."""

    def __init__(self) -> None:
        self._copies: dict[int, tuple[NDArray, NDArray]] = {}
        self.seconds = 0.0

    def add(self, values: Sequence[Any] | None, written: _Written) -> None:
        """Values of other types than those that are `written` are not for this translation."""
        began = time.perf_counter()
        for array, width in ((values[k], width) for k, width in written) if values else ():
            is_such = isinstance(array, np.ndarray) and array.itemsize == width
            is_such = is_such and array.flags.writeable and not array.dtype.hasobject
            if is_such and id(array) not in self._copies:
                self._copies[id(array)] = array, array.copy("K")
        self.seconds += time.perf_counter() - began

    def restore(self) -> None:
        for array, before in self._copies.values():
            store_changes(array, before, array)


def _is_ours(error: Exception) -> bool:
    """A signal's handler may raise at any time, and a missing compiler is no reason to go on."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals.get("__name__", "loopwright").partition(".")[0]
    is_own = package in ("loopwright", "numpy") or isinstance(error, RecursionError)
    return is_own and not isinstance(error, CompileError)


def _as_given(value: Any, inputs: Sequence[Any]) -> Any:
    """After `old, new = new, old`, machine code gives a view of all of an array for that array."""
    if type(value) is not np.ndarray or value.base is None or any(value is each for each in inputs):
        return value
    arrays: list[NDArray] = [each for each in inputs if type(each) is np.ndarray]
    return next((a for a in arrays if a.__array_interface__ == value.__array_interface__), value)
