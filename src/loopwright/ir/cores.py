"""The cores that this process may use, and the threads that its user asked for."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from loopwright.ir.process import NO_FORK

THREADS = "OMP_NUM_THREADS"
_RUNTIMES = ("libgomp.so.1", "libomp.so.5", "libomp.so", "libiomp5.so")


def usable_cores() -> int:
    """How many it can keep busy, within its affinity and its cgroup's quota."""
    with NO_FORK:
        import loky

    with unpinned():
        return int(loky.cpu_count())


def visible_cores() -> int:
    """How many it may run on, which is how many threads OpenMP starts unasked."""
    with unpinned() as cpus:
        return len(cpus) or os.cpu_count() or 1


@contextlib.contextmanager
def unpinned() -> Iterator[set[int]]:
    """The calling thread, and what it starts, may use all the CPUs. Then it is as it was.

    Under OMP_PROC_BIND, an OpenMP runtime binds the thread that loads it to one of them.
    """
    if not hasattr(os, "sched_getaffinity"):
        yield set()
        return
    own = os.sched_getaffinity(0)
    if (cpus := own.union(*_places())) != own:
        os.sched_setaffinity(0, cpus)
    try:
        yield cpus
    finally:
        if os.sched_getaffinity(0) != own:
            os.sched_setaffinity(0, own)


def _places() -> Iterator[list[int]]:
    """The CPUs that the OpenMP runtimes in this process bind threads to, whoever loaded them."""
    for name in _RUNTIMES:
        try:
            runtime = ctypes.CDLL(name, os.RTLD_NOLOAD)
        except OSError:
            continue
        for place in range(runtime.omp_get_num_places() if runtime.omp_get_proc_bind() else 0):
            cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, cpus)
            yield list(cpus)


def thread_setting() -> str | None:
    """OMP_NUM_THREADS as the user set it.

    Dask sets it for its workers by changing the environment of the process that starts them.
    """
    if "distributed.nanny" in sys.modules:
        dasks = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
        if THREADS in dasks and all(os.environ.get(k) == str(v) for k, v in dasks.items()):
            with contextlib.suppress(OSError):
                at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
                return dict(each.partition("=")[::2] for each in at_start).get(THREADS)
    return os.environ.get(THREADS)


def team_sizes() -> tuple[int, int]:
    """If OpenMP has been misled, the number of threads that it would use and the right one."""
    meant, found = (_first(each) for each in (thread_setting(), os.environ.get(THREADS)))
    right = meant or usable_cores()
    offered = found or visible_cores()
    return (0, 0) if offered == right else (offered, right)


def _first(setting: str | None) -> int:
    """The setting is a list, with a number for each level of nesting."""
    word = (setting or "").partition(",")[0].strip()
    return int(word) if word.isdecimal() else 0
