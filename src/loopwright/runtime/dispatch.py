"""The built-in function that stands for a jitted one: see dispatch.c."""

import ctypes
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from loopwright.runtime.bridge import DispatcherRecord, bridge
from loopwright.runtime.entries import Entries

GATHERS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# To find that a call is refused again takes some ten microseconds.
_DETOUR_MILLISECONDS = 20


class Dispatcher:
    """Its `call` goes to one of the `entries`, or on a detour to the `driver`, or `otherwise`."""

    def __init__(
        self,
        function: FunctionType,
        entries: Entries,
        driver: Callable[..., Any],
        otherwise: Callable[..., Any],
    ) -> None:
        code = function.__code__
        self._given = code, entries, driver
        self._record = record = DispatcherRecord(entries, function, code, otherwise, driver=driver)
        nameless, count = code.co_posonlyargcount, code.co_argcount + code.co_kwonlyargcount
        if not code.co_flags & GATHERS:
            record.names = (None,) * nameless + code.co_varnames[nameless:count]
            record.positional = code.co_argcount
        self._largest = (ctypes.c_int64 * count)()
        self.call = bridge().builtin("dispatch", (ctypes.addressof(record), record))

    def is_for(self, function: FunctionType, entries: Entries, driver: Callable[..., Any]) -> bool:
        code, own_entries, own_driver = self._given
        return code is function.__code__ and own_entries is entries and own_driver is driver

    def open_detour(self, *, spares: bool) -> None:
        """For a while, the driver takes the calls that no entry does. If it `spares` that, the
        function itself takes them, unless an argument is much larger than it has ever been."""
        record = self._record
        record.largest = self._largest if spares else None
        record.period, record.until = _DETOUR_MILLISECONDS, 0

    def close_detour(self) -> None:
        self._record.period = 0
