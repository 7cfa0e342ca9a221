"""The speed-up that each kernel's schedule allows on more cores than are at hand."""

from dataclasses import replace

from benchmarks.shapes import Shaper
from benchmarks.slowdowns import optimised
from loopwright.auto.scaling import scaling
from loopwright.ir.target import Target

# In statement instances: about that of PolyBench's largest products.
_WORK = 10**10


def modelled(case, fp, counts):
    """For each number of cores, the scaling of the schedule that is planned for it."""
    sizes = Shaper(case).sizes_for(_WORK)
    targets = (replace(Target.host(), cores=n) for n in counts)
    return {t.cores: scaling(optimised(case.kernel, fp, t), sizes, t, [t.cores]) for t in targets}
