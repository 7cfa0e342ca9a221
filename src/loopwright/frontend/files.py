"""The kernels of a C or Python file."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from loopwright.frontend.c.kernel import read_kernels
from loopwright.frontend.kernel import Kernel
from loopwright.ir.errors import LoopwrightError, Place, SourceError

C_SUFFIXES = (".c", ".h")
_MODULE = "__kernels__"
_COMPILER = ("loopwright.frontend.python.translate", "loopwright.poly", "loopwright.verify")


def file_kernels(
    path: Path, function: str | None = None, include: Sequence[str] = (), define: Sequence[str] = ()
) -> Sequence[Kernel]:
    """All of the file's kernels, or those of one function.

    A Python file is imported, and may import from its own folder and from those in `include`.
    """
    if path.suffix == ".py":
        folders = (str(path.absolute().parent), *include)
        sys.path[:0] = [folder for folder in folders if folder not in sys.path]
        return _python_kernels(path, function)
    if path.suffix in C_SUFFIXES:
        return read_kernels(path, function=function, include=include, define=define)
    raise SourceError("expected x.c or x.py, optionally followed by :function", Place(str(path)))


def _python_kernels(path: Path, wanted: str | None) -> list[Kernel]:
    from loopwright.frontend.python.kernel import PythonKernel, kernel  # C files do not wait for it

    names = _imported(path)
    if wanted is None:
        here = (each for each in names.values() if isinstance(each, PythonKernel))
        found: list[Kernel] = [k for k in dict.fromkeys(here) if k.__module__ == _MODULE]
        if not found:
            message = "it has no @lw.kernel function; name an annotated one with FILE:function"
            raise SourceError(message, Place(str(path)))
        return found
    chosen = names.get(wanted)
    if isinstance(chosen, Kernel):
        return [chosen]
    if inspect.isfunction(function := getattr(chosen, "py_func", chosen)):
        return [kernel(function)]
    raise SourceError(f"it has no function named `{wanted}`", Place(str(path)))


def _imported(path: Path) -> dict[str, object]:
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot read it: {error.strerror}", Place(str(path))) from None
    try:
        # What the file prints must not end up in the C that `opt` prints.
        with redirect_stdout(sys.stderr):
            exec(compile(source, str(path), "exec"), vars(module))
    except LoopwrightError as error:
        error.place = error.place or _last_line(error, path)
        raise
    except SyntaxError as error:
        place = Place(error.filename or str(path), error.lineno or 0, max(error.offset or 0, 0))
        raise SourceError(error.msg, place) from None
    except (Exception, SystemExit) as error:
        if _is_ours(error):
            raise
        message = f"importing it raised {type(error).__name__}: {error}"
        raise SourceError(message, _last_line(error, path)) from None
    return vars(module)


def _is_ours(error: BaseException) -> bool:
    """Whether it arose as a kernel was translated or checked, where bad input has its own error."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in frames]
    return modules[-1] != _MODULE and any(name.startswith(_COMPILER) for name in modules)


def _last_line(error: BaseException, path: Path) -> Place:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno or 0 for frame in frames if frame.filename == str(path)]
    return Place(str(path), *lines[-1:])
