"""Exit statuses, and which error gives which."""

from enum import IntEnum


class Status(IntEnum):
    SUCCESS = 0
    WRONG = 1
    BAD_INPUT = 2
    UNPROVEN = 3
    # EX_SOFTWARE of sysexits.h, and what a shell reports for SIGINT and SIGPIPE.
    INTERNAL_ERROR = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def status_of(error: Exception) -> Status:
    # Not at the top: `main` needs the statuses even if the rest cannot be imported.
    from loopwright.ir.errors import IllegalSchedule, LoopwrightError, Mismatch, UnprovenSchedule

    match error:
        case IllegalSchedule() | Mismatch():
            return Status.WRONG
        case UnprovenSchedule():
            return Status.UNPROVEN
        case BrokenPipeError():
            return Status.BROKEN_PIPE
        case LoopwrightError() | OSError():
            return Status.BAD_INPUT
    return Status.INTERNAL_ERROR
