"""A campaign: seeded pieces of work, dealt out to any executor."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice
from multiprocessing import get_context

from loopwright.fuzz.isolation import Cabin, Died, available_toolchains, isolated
from loopwright.fuzz.judge import Counts
from loopwright.fuzz.session import Harvest, Only, Piece, explore, replay, replay_logs
from loopwright.fuzz.shrink import shrink
from loopwright.fuzz.specimen import Case, Failure, Specimen, Toolchain
from loopwright.ir.types import FpMode

_KERNELS_IN_A_PIECE = 48
# Each attempt at shrinking a case that breaks one of these needs a new process.
_BETWEEN_PROCESSES = ("survives", "ends", "time", "replay")


@dataclass
class Campaign:
    """What was tried, and each failure with the toolchain under which it showed."""

    tally: Counts = field(default_factory=Counts)
    failures: list[tuple[Failure, Toolchain]] = field(default_factory=list)

    def add(self, findings: Harvest, toolchain: Toolchain) -> None:
        self.tally += findings.tally
        self.failures += [(failure, toolchain) for failure in findings.failures]


def run_campaign(
    *,
    seconds: float,
    seed: int = 0,
    kernels: int | None = None,
    specimen: Specimen | None = None,
    fp: FpMode | None = None,
    favoured: Sequence[str] = (),
    only: Only | None = None,
    executor: Executor | None = None,
    workers: int = 1,
    toolchains: Sequence[Toolchain] = (),
    keep_going: bool = False,
    shrink_seconds: float = 30,
    progress: Callable[[Campaign], None] = lambda campaign: None,
) -> Campaign:
    """Fuzz until `seconds` are up, `kernels` have been tried, or something fails.

    `workers` pieces are in flight at once, on `executor` or else on a pool of processes.
    """
    deadline, campaign = time.monotonic() + seconds, Campaign()
    toolchains = toolchains or [
        each for each in available_toolchains() if not (each.sanitized and only == "programs")
    ]
    shares = _shares(toolchains, kernels)
    pieces = (
        Piece(
            f"{seed}/{number}",
            size,
            deadline - time.monotonic(),
            toolchain,
            specimen,
            fp,
            tuple(favoured),
            only,
        )
        for number, (toolchain, size) in enumerate(shares)
    )
    with nullcontext(executor) if executor else _pool(workers) as pool:
        running: dict[Future[Harvest], Piece] = {}
        while True:
            if time.monotonic() < deadline and (keep_going or not campaign.failures):
                for piece in islice(pieces, workers - len(running)):
                    running[pool.submit(_run_piece, piece, shrink_seconds)] = piece
            if not running:
                return campaign
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                campaign.add(future.result(), running.pop(future).toolchain)
            progress(campaign)


def run_case(case: Case, toolchain: Toolchain) -> Harvest:
    """Check one case in every way, in a process of its own."""
    return _run_job(partial(replay, case, toolchain), toolchain)


def _run_job(job: Callable[[Cabin], Harvest], toolchain: Toolchain) -> Harvest:
    try:
        findings = isolated(job, toolchain)
        emitted, findings.emitted = findings.emitted, {}
        if emitted and not (findings.failures or toolchain.sanitized):
            findings.failures += isolated(partial(replay_logs, emitted), toolchain, hash_seed=1)
            findings.tally.events["logs replayed in another process"] += len(emitted)
    except Died as death:
        return Harvest(failures=[death.failure])
    return findings


def _pool(workers: int) -> Executor:
    return ProcessPoolExecutor(workers, get_context("spawn"))


def _shares(
    toolchains: Sequence[Toolchain], kernels: int | None
) -> Iterator[tuple[Toolchain, int]]:
    """Early pieces are small, to find a common fault soon. So are those under slow sanitizers."""
    left = sys.maxsize if kernels is None else kernels
    for number, toolchain in enumerate(cycle(toolchains), 1):
        size = min(8 * number, _KERNELS_IN_A_PIECE) // (2 if toolchain.sanitized else 1)
        yield toolchain, min(size, left)
        if (left := left - size) <= 0:
            return


def _run_piece(piece: Piece, shrink_seconds: float) -> Harvest:
    toolchain = piece.toolchain
    findings = _run_job(partial(explore, piece), toolchain)
    del findings.failures[1:]
    if not (findings.failures and shrink_seconds):
        return findings
    failure = findings.failures[0]
    if failure.promise in _BETWEEN_PROCESSES:
        attempt = partial(_first_failure, partial(run_case, toolchain=toolchain))
        failure = shrink(failure, attempt, shrink_seconds)
    else:
        with suppress(Died):
            failure = isolated(partial(_shrunk, failure, toolchain, shrink_seconds), toolchain)
    return Harvest(findings.tally, [failure])


def _shrunk(failure: Failure, toolchain: Toolchain, seconds: float, cabin: Cabin) -> Failure:
    run = partial(replay, toolchain=toolchain, cabin=cabin)
    return shrink(failure, partial(_first_failure, run), seconds)


def _first_failure(run: Callable[[Case], Harvest], case: Case) -> Failure | None:
    return next(iter(run(case).failures), None)
