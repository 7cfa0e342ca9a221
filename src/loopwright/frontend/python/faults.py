"""Code that is refused because NumPy would raise. Each error is NumPy's own as well."""

from loopwright.ir.errors import SourceError


class SourceFault(SourceError):
    # Whether the call that is being translated is sure to get there.
    is_reached = False


class SourceOverflowError(SourceFault, OverflowError):
    pass


class SourceTypeError(SourceFault, TypeError):
    pass


class SourceValueError(SourceFault, ValueError):
    pass
