"""Finding an entry of the cache. It imports little, since a build asks once for each file."""

import contextlib
import functools
import hashlib
import os
import sys
from pathlib import Path

import platformdirs

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    chosen = os.environ.get("LOOPWRIGHT_CACHE_DIR")
    return Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("loopwright"))).absolute()


def recalled(key: str) -> bytes | None:
    """What any process with the same Loopwright has kept under this key."""
    return intact(*entry_for(key))


def entry_for(key: str) -> tuple[Path, bytes]:
    """Its file, and all that its checksum covers besides the content."""
    whole = f"{installation()} {key}".encode()
    return directory() / f"{hashlib.sha256(whole).hexdigest()[:40]}.pickle", whole


@functools.cache
def installation() -> str:
    """Changes whenever a file of the package does, as a version number need not."""
    package = Path(__file__).parents[1]
    found = []
    for folder, folders, files in os.walk(package):
        folders[:] = (name for name in folders if name != "__pycache__")
        stats = ((name, os.stat(f"{folder}/{name}")) for name in files)
        found += [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return hashlib.sha256(ascii((sys.version, sorted(found))).encode()).hexdigest()


def checksum(key: bytes, library: bytes) -> bytes:
    return hashlib.sha256(key + library).digest()


def intact(entry: Path, key: bytes) -> bytes | None:
    """Its content, if it is there and whole. That counts as a use."""
    try:
        whole = entry.read_bytes()
    except OSError:
        return None
    if whole[-_CHECKSUM_BYTES:] != checksum(key, content := whole[:-_CHECKSUM_BYTES]):
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return content
