"""The decorators behind every node of the IR."""

import functools
import sys
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

_T = TypeVar("_T")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """Without Python 3.11's lock for all instances, which a forked child may find held."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_T]) -> type[_T]:
    """A frozen dataclass that remembers its hash, since whole programs are memo keys."""
    made: Any = dataclass(frozen=True)(cls)
    hash_fields = made.__hash__
    names = tuple(each.name for each in fields(made))

    def remembered_hash(self: Any) -> int:
        known: int | None = self._hash
        if known is None:
            known = self.__dict__["_hash"] = hash_fields(self)
        return known

    def state(self: Any) -> dict[str, Any]:
        # Strings hash differently in each process, so nothing remembered is pickled.
        return {name: self.__dict__[name] for name in names}

    made._hash, made.__hash__, made.__getstate__ = None, remembered_hash, state
    return cls
