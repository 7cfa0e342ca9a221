"""Compiled libraries on disk, by source, compiler, flags and CPU; and what leads up to them.

An entry is one file, which appears by an atomic rename and ends in its own checksum. So processes
that race or die leave no half of one, and a damaged one is noticed before it is loaded. Its time
of modification is that of its last use.
"""

import contextlib
import fcntl
import hashlib
import os
import pickle
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from loopwright.ir.errors import CompileError
from loopwright.ir.process import NO_FORK
from loopwright.ir.types import FpMode
from loopwright.runtime import toolchain
from loopwright.runtime.lookup import checksum, entry_for, intact, recalled
from loopwright.runtime.lookup import directory as directory
from loopwright.runtime.lookup import installation as installation

_T = TypeVar("_T")

_MEGABYTES = 256
# Only these are ever deleted: the folder may hold the user's files, and tuning records are dear.
# An earlier release wrote `.steps`, and `loopwright cc` writes `.untouched`.
_ENTRY = re.compile(r"[0-9a-f]{40}\.(so|pickle|steps)|[0-9a-f]{8}\.untouched")
_SCRATCH = "building-"
# Another process may be about to load an entry that it has just found.
_IN_USE_SECONDS = 10
_LONGEST_BUILD_SECONDS = 3600


def build(source: str, fp: FpMode, extra_flags: Sequence[str] = ()) -> Path:
    """The shared library made of `source`, which is compiled unless it has been before."""
    compiler, options = toolchain.compiler(), toolchain.flags(fp, extra_flags)
    key = ascii((source, compiler.command, compiler.fingerprint, options)).encode()
    entry = directory() / f"{hashlib.sha256(key).hexdigest()[:40]}.so"
    if intact(entry, key) is not None:
        return entry
    limit = _limit()
    try:
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with _scratch(entry.parent) as scratch:
            made = Path(scratch, entry.name)
            toolchain.compile_library(source, options, str(made))
            toolchain.require_exact(fp)
            # The dynamic loader ignores what follows the last section.
            library = made.read_bytes()
            made.write_bytes(library + checksum(key, library))
            made.replace(entry)
    except OSError as error:
        raise unwritable(error) from None
    _tidy(entry.parent, limit)
    return entry


def remembered(key: str | None, make: Callable[[], _T]) -> _T:
    """What `make` gives, or gave for this key in any process with the same Loopwright."""
    if key is None:
        return make()
    if (content := recalled(key)) is not None:
        with NO_FORK:
            found: _T = pickle.loads(content)
        return found
    keep(key, pickle.dumps(made := make()))
    return made


def keep(key: str, content: bytes) -> None:
    """For `recalled`. If the cache cannot be written, compiling says so."""
    entry, whole = entry_for(key)
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with _scratch(entry.parent) as scratch:
            (scratch / entry.name).write_bytes(content + checksum(whole, content))
            (scratch / entry.name).replace(entry)


def tidy() -> None:
    _tidy(directory(), _limit())


def unwritable(error: OSError) -> CompileError:
    advice = "LOOPWRIGHT_CACHE_DIR chooses another directory"
    return CompileError(f"cannot write to the cache in {directory()}: {error}; {advice}")


def _limit() -> float:
    """In bytes."""
    setting = os.environ.get("LOOPWRIGHT_CACHE_MB") or str(_MEGABYTES)
    with contextlib.suppress(ValueError):
        if (megabytes := float(setting)) >= 0:
            return megabytes * 2**20
    raise CompileError(f"LOOPWRIGHT_CACHE_MB is a number of megabytes, not {setting!r}")


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A folder to build in. Its `owner` has content only once it is locked, and stays locked."""
    with NO_FORK:
        scratch = tempfile.TemporaryDirectory(
            dir=folder, prefix=_SCRATCH, ignore_cleanup_errors=True
        )
    with scratch as name, Path(name, "owner").open("wb", buffering=0) as owner:
        with contextlib.suppress(OSError):
            fcntl.flock(owner, fcntl.LOCK_EX)
            owner.write(b"%d" % os.getpid())
        yield Path(name)


def _is_abandoned(scratch: Path) -> bool:
    with contextlib.suppress(OSError), (scratch / "owner").open("rb") as owner:
        if owner.read():
            fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    return scratch.stat().st_mtime < time.time() - _LONGEST_BUILD_SECONDS


def _tidy(folder: Path, limit: float) -> None:
    """Delete what dead builds left, and the entries used longest ago. Others may do so too."""
    entries = []
    for path in folder.glob("*"):
        with contextlib.suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
            elif re.fullmatch(rf"{_SCRATCH}\w+", path.name) and _is_abandoned(path):
                shutil.rmtree(path)
    total = sum(size for _, size, _ in entries)
    for used, size, path in sorted(entries):
        if total <= limit or used > time.time() - _IN_USE_SECONDS:
            return
        with contextlib.suppress(OSError):
            path.unlink()
        total -= size
