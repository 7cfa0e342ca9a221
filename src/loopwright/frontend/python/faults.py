"""Code that is refused because NumPy would raise. Each error is NumPy's own as well."""

from loopwright.ir.errors import SourceError


class SourceOverflowError(SourceError, OverflowError):
    pass


class SourceTypeError(SourceError, TypeError):
    pass


class SourceValueError(SourceError, ValueError):
    pass
