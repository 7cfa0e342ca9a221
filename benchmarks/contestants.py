"""The ways to run a kernel. Each builds a function that is called like the kernel."""

import importlib.util
import itertools
import resource
import shutil
import subprocess
import time
import types
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import loopwright as lw
from benchmarks.plain_c import PlainC
from loopwright.frontend.kernel import program_of
from loopwright.ir.types import DType

# The last two are Loopwright's own. Without them, no loop with a `sqrt` is vectorised or analysed.
_OPTIMISE = ("-O3", "-march=native", "-fno-math-errno", "-fno-trapping-math")
_CLANG = "clang-19"


class Contestant:
    """Several contestants may share a `column` of the table, which then shows their best."""

    name: str
    # Whether it keeps every rounding of the source. Two that do must agree to the bit.
    exact = False
    # For how many seconds building it takes timings, during which nothing else may run.
    tune = 0

    @property
    def column(self):
        return self.name.partition("/")[0]

    def missing(self):
        """What would have to be installed for it, if anything."""

    def enters(self, case):
        return True

    def build(self, case, n, folder):
        """The function for scale `n`, and a dict of facts about the build."""
        raise NotImplementedError


@dataclass(frozen=True)
class Compiler(Contestant):
    """A C compiler on the plain loops, after Pluto if there are options for `polycc`."""

    name: str
    command: tuple[str, ...]
    polycc: tuple[str, ...] = ()
    vla: bool = False

    @property
    def exact(self):
        return "-ffp-contract=off" in self.command

    def missing(self):
        programs = [self.command[0], *["polycc"] * bool(self.polycc)]
        return next((program for program in programs if not shutil.which(program)), None)

    def build(self, case, n, folder):
        plain = PlainC(program_of(case.kernel), case.arguments(n), self.vla)
        Path(folder, source := "plain.c").write_text(plain.source())
        if self.polycc:
            _run(folder, "polycc", source, *self.polycc, "-o", source := "pluto.c")
        compiler, *flags = self.command
        library = ("-shared", "-fPIC", "-o", "kernel.so", source, "-lm")
        remarks = _run(folder, compiler, *_OPTIMISE, *library, *flags)
        # Polly says this of each region that it has modelled, and did not give up on.
        facts = {"modelled": "SCoP ends here." in remarks} if "-polly" in flags else {}
        return plain.load(Path(folder, "kernel.so")), facts


def _run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        errors = (line for line in done.stderr.splitlines() if "error:" in line.lower())
        raise RuntimeError(next(errors, f"{command[0]} ended with status {done.returncode}"))
    return done.stderr


class Numba(Contestant):
    name = "numba"

    def missing(self):
        return None if importlib.util.find_spec("numba") else "numba"

    def build(self, case, n, folder):
        import numba

        names = case.function.__globals__
        casts = {name: t.numpy.type for name, t in names.items() if isinstance(t, DType)}
        function = types.FunctionType(case.function.__code__, names | casts)
        signature = tuple(map(numba.typeof, case.arguments(8)))
        return numba.njit(signature, error_model="numpy", fastmath={"contract"})(function), {}


class NumPy(Contestant):
    name = "numpy"

    def enters(self, case):
        return case.numpy is not None

    def build(self, case, n, folder):
        def call(*arguments):
            case.numpy(*arguments)

        return call, {}


@dataclass(frozen=True)
class Loopwright(Contestant):
    fp: str
    tune: float = 0

    @property
    def name(self):
        return f"loopwright {self.fp}{' tuned' * bool(self.tune)}"

    @property
    def exact(self):
        return self.fp == "strict"

    def build(self, case, n, folder):
        if not self.tune:
            return _untuned(case, self.fp)
        from loopwright.auto.tuner import sizes_of

        sizes = sizes_of(case.kernel, case.arguments(n))
        return _optimised(case, self.fp, tune=True, sizes=sizes, seconds=self.tune)


def _optimised(case, fp, **tuning):
    start = time.perf_counter()
    schedule = lw.optimize(case.kernel, fp=fp, **tuning)
    schedule.to_c()
    facts = {
        "optimise_seconds": time.perf_counter() - start,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "script": str(schedule.log),
    }
    before = _seconds_of_children()
    compiled = schedule.compile()
    return compiled, facts | {"compile_seconds": _seconds_of_children() - before}


# One binary serves every size.
_untuned = cache(_optimised)


def _seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _pollys():
    """No one setting suits all kernels, so Polly gets each combination."""
    # By its usual place in the pipeline, LLVM has flattened subscripts into arrays of constant
    # shape, and Polly's code would often fail its own run-time test. Either of these avoids that.
    places = {"vla": (), "early": ("-polly-position=early",)}
    vectorisers = ("none", "stripmine")
    runtimes = {"GNU": "-lgomp", "LLVM": "-fopenmp"}
    for place, vectoriser, runtime in itertools.product(places, vectorisers, runtimes):
        chosen = f"-polly-vectorizer={vectoriser}", f"-polly-omp-backend={runtime}", *places[place]
        options = ("-polly", "-polly-parallel", *chosen)
        passed = (word for option in options for word in ("-mllvm", option))
        command = _CLANG, *passed, "-Rpass-analysis=polly-scops", runtimes[runtime]
        yield Compiler(f"polly/{place}-{vectoriser}-{runtime.lower()}", command, vla=place == "vla")


REFERENCE = Compiler("reference", ("gcc", "-ffp-contract=off"))
PEERS = (
    Compiler("gcc", ("gcc",)),
    *_pollys(),
    Compiler("pluto/gcc", ("gcc", "-fopenmp"), ("--tile", "--parallel")),
    Compiler("pluto/clang", (_CLANG, "-fopenmp"), ("--tile", "--parallel")),
    Compiler("pluto/no-jam", ("gcc", "-fopenmp"), ("--tile", "--parallel", "--nounrolljam")),
    Numba(),
    NumPy(),
)
