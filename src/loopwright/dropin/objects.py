"""What we make of a source, from the cache or else from a process of its own."""

import hashlib
import os
import pickle
import shutil
from collections.abc import Callable

from loopwright.dropin.command import Command, Role
from loopwright.dropin.listing import Listing
from loopwright.dropin.settings import cores, effort
from loopwright.dropin.tools import Built, Untouched, output_of
from loopwright.runtime.lookup import recalled

# The budget is in counted work, so that builds repeat. This is only for what that does not foresee.
_MOST_CPU_SECONDS = 120
_POLL_SECONDS = 0.05


def improved(command: Command, listing: Listing, is_futile: Callable[[], object]) -> Built:
    """It raises `Untouched` if no loop gains, or as soon as the work `is_futile`."""

    def make(scratch: str) -> Built:
        from pathlib import Path

        from loopwright.dropin.building import build

        return build(command, listing, Path(scratch))

    use = command.stops_at == "-S", command.makes_whole_program
    setting = use, cores(), effort(), os.environ.get("LOOPWRIGHT_VERSIONS")
    return _cached(_key(command, listing, setting), make, is_futile)


def plain(command: Command, source: str, listing: Listing) -> bytes:
    """The compiler's own object, which a command that also links does not leave behind."""

    def make(scratch: str) -> Built:
        made = os.path.join(scratch, "plain.o")
        output_of([*command.alone(source), "-c", "-o", made], "compile it")
        with open(made, "rb") as file:
            return Built(file.read())

    return _cached(_key(command, listing, "plain"), make, lambda: False).content


def identity(command: Command) -> object:
    """Of its compiler."""
    program = os.stat(shutil.which(command.compiler[-1]) or command.compiler[-1])
    return command.compiler, program.st_size, program.st_mtime_ns


def _key(command: Command, listing: Listing, setting: object) -> str:
    """The listing has the compiler's version and the CPU's features, among its macros."""
    # Debugging information names the folder.
    folder = command.last("-g.*") and os.getcwd()
    text = hashlib.sha256(listing.text.encode(errors="surrogateescape")).hexdigest()
    return ascii(("cc", identity(command), command.words(Role.CODE), folder, text, setting))


def _cached(key: str, make: Callable[[str], Built], is_futile: Callable[[], object]) -> Built:
    outcome: Built | Untouched = pickle.loads(recalled(key) or _made_apart(key, make, is_futile))
    if isinstance(outcome, Untouched):
        raise outcome
    return outcome


def _made_apart(key: str, make: Callable[[str], Built], is_futile: Callable[[], object]) -> bytes:
    """Pickled. Not even a crash of isl may fail the build."""
    import multiprocessing
    import tempfile
    from pathlib import Path

    with tempfile.TemporaryDirectory(prefix="loopwright-") as scratch:
        result = Path(scratch, "outcome")
        worker = multiprocessing.get_context("fork").Process(
            target=lambda: result.write_bytes(_outcome(key, make, scratch))
        )
        worker.start()
        try:
            while worker.is_alive() and not is_futile():
                worker.join(_POLL_SECONDS)
        finally:
            worker.terminate()
            worker.join()
        if is_futile():
            raise Untouched("the compiler failed")
        if worker.exitcode:
            raise Untouched(f"the optimiser ended with status {worker.exitcode}")
        return result.read_bytes()


def _outcome(key: str, make: Callable[[str], Built], scratch: str) -> bytes:
    import contextlib
    import gc
    import resource
    import signal
    import traceback

    heard = set[int]()

    def give_up(number: int, _: object) -> None:
        heard.add(number)
        raise _Interrupted

    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # NumPy would start a thread for each core, in each of a build's jobs.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    gc.set_threshold(50_000)
    seconds, most = _MOST_CPU_SECONDS * effort(), resource.getrlimit(resource.RLIMIT_CPU)[1]
    if most == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, most))
    try:
        for each in signal.SIGXCPU, signal.SIGTERM:
            signal.signal(each, give_up)
        outcome: Built | Untouched = make(scratch)
    except Untouched as reason:
        outcome = reason
    except BaseException:
        if not heard:
            # It may be a full disk, so it is not remembered.
            return pickle.dumps(Untouched(f"internal error\n{traceback.format_exc()}"))
    # The signals decide, since an import in C turns their exception into an error of its own.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGXCPU, signal.SIG_IGN)
    if signal.SIGTERM in heard:
        signal.raise_signal(signal.SIGTERM)
    content = pickle.dumps(Untouched(f"it took over {seconds} seconds") if heard else outcome)
    from loopwright.runtime import cache

    cache.keep(key, content)
    with contextlib.suppress(Exception):
        cache.tidy()
    return content


class _Interrupted(BaseException):
    """No handler of the optimiser's takes it for an error of its own."""
