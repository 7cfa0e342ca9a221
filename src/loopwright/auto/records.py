"""What the tuner has found, on disk.

A record holds a script, which is proved again whenever it is used. So one that is damaged, or was
made for another kernel, can cost time but never give a wrong result.
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path

import safer

from loopwright.ir.cores import thread_setting, visible_cores
from loopwright.ir.errors import LoopwrightError
from loopwright.ir.target import Target
from loopwright.runtime import cache, toolchain
from loopwright.schedule.schedule import Schedule

# Version 1 has the same fields, but was filed under the untuned log even of the built-in rules.
VERSION = 2


@dataclass(frozen=True)
class Record:
    """The best script of a search, and how many times as fast as the untuned one it ran.

    The search took `seconds`, and is `complete` if it ran out of candidates.
    """

    script: str
    speedup: float
    seconds: float
    complete: bool


def machine() -> str:
    """This one, as this process would use it."""
    return machine_with(thread_setting(), Target.host())


def machine_with(threads: str | None, host: Target) -> str:
    """A digest of what timings here depend on: the CPU, the compiler and OMP_NUM_THREADS."""
    return _digest(toolchain.compiler().fingerprint, host, threads)


def path_for(
    first: Schedule, sizes: Mapping[str, int], machine: str, *, builtin: bool = False
) -> Path:
    """Where the record for an untuned schedule belongs. Its log stands for a user's rules, but not
    for the `builtin` ones, which change with each release.

    Line numbers play no part, so a kernel keeps its records when it moves.
    """
    start, rules = _unscheduled(first), "built-in" if builtin else str(first.log)
    types = [(each.name, each.dtype) for each in (start if builtin else first)._program.arrays]
    key = _digest(
        (str(start), types), first.fp, first.target, rules, sorted(sizes.items()), machine
    )
    return cache.directory() / "tuned" / f"{key}.json"


def find(
    first: Schedule, sizes: Mapping[str, int], *, builtin: bool
) -> tuple[Record, Schedule] | None:
    """This machine's record, or else the newest of version 1 for that kernel's name and sizes."""
    paths = (
        path_for(planned, sizes, machine_with(thread_setting(), host), builtin=each)
        for planned, host in _settings(first)
        for each in dict.fromkeys((builtin, False))
    )
    for path in chain(paths, _of_version_1(first._program.name, sizes)):
        if found := load(path, first):
            return found
    return None


def _settings(first: Schedule) -> Iterator[tuple[Schedule, Target]]:
    """Version 2 may also have been filed under the listing with plain sums, and under a count of
    cores that ignores the cgroup's quota."""
    yield from _hosts(first)
    if (plain := first.kernel._with_plain_sums())._program != first._program:
        yield from _hosts(Schedule(plain, fp=first.fp, target=first._target))


def _hosts(first: Schedule) -> Iterator[tuple[Schedule, Target]]:
    host = Target.host()
    yield first, host
    if (whole := replace(host, cores=visible_cores())) != host:
        planned = first.fork()
        planned._target = first._target or whole
        yield planned, whole


def _of_version_1(kernel: str, sizes: Mapping[str, int]) -> Iterator[Path]:
    """Their keys hold logs that today's rules no longer make, so they are told by their content."""
    dated = []
    for path in (cache.directory() / "tuned").glob("*.json"):
        match _content(path):
            case {"version": 1, "kernel": name, "sizes": found} if (name, found) == (kernel, sizes):
                dated.append((path.stat().st_mtime, path))
    yield from (path for _, path in sorted(dated, reverse=True))


def _content(path: Path) -> object:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return json.loads(path.read_bytes())
    return None


def load(path: Path, first: Schedule) -> tuple[Record, Schedule] | None:
    """The record and its schedule, if it can be read and the checker accepts its script."""
    match _content(path):
        case {
            "version": int(version),
            "script": str(script),
            "speedup": float(speedup),
            "seconds": float(seconds),
            "complete": bool(complete),
        } if 1 <= version <= VERSION:
            schedule = _unscheduled(first)
            with contextlib.suppress(LoopwrightError):
                schedule.apply(script)
                return Record(script, speedup, seconds, complete), schedule
    return None


def store(path: Path, record: Record, kernel: str, sizes: Mapping[str, int]) -> None:
    """Write it whole or not at all."""
    content = {"version": VERSION, "kernel": kernel, "sizes": dict(sizes), **asdict(record)}
    with safer.open(path, "w", encoding="utf-8", make_parents=True, temp_file=True) as file:
        json.dump(content, file, indent=2)


def _unscheduled(schedule: Schedule) -> Schedule:
    return Schedule(schedule.kernel, fp=schedule.fp, target=schedule.target)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]
