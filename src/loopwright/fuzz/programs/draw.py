"""Random whole programs, of every family."""

from collections.abc import Collection

from loopwright.fuzz.array_kernels import random_array_kernel
from loopwright.fuzz.complex_kernels import random_complex_program
from loopwright.fuzz.dialects import DIALECTS, Language
from loopwright.fuzz.dice import Dice
from loopwright.fuzz.irregular import random_irregular_kernel
from loopwright.fuzz.kernels import random_kernel
from loopwright.fuzz.programs.arms import branching_loop
from loopwright.fuzz.programs.dialects import PlainC, PlainPython
from loopwright.fuzz.programs.guarded import guarded_stores
from loopwright.fuzz.programs.idioms import APPROXIMATE, functions, idioms
from loopwright.fuzz.programs.mixed import with_cpython
from loopwright.fuzz.programs.numpy_calls import numpy_calls
from loopwright.fuzz.programs.openmp import openmp_loops
from loopwright.fuzz.programs.paths import lengths_by_path
from loopwright.fuzz.programs.pranges import prange_loop
from loopwright.fuzz.programs.stages import long_program
from loopwright.fuzz.programs.views import rebound_views
from loopwright.fuzz.programs.writer import Writer
from loopwright.fuzz.specimen import Specimen
from loopwright.ir.types import FpMode

_WRITTEN = {
    "arms": branching_loop,
    "guarded": guarded_stores,
    "functions": functions,
    "idioms": idioms,
    "long": long_program,
    "numpy": numpy_calls,
    "openmp": openmp_loops,
    "paths": lengths_by_path,
    "prange": prange_loop,
    "views": rebound_views,
}
_MIXED = "loops", "irregular", "irregular", "arrays", "guarded"
FAMILIES: dict[tuple[Language, str], int] = {
    ("python", "loops"): 3,
    ("python", "arrays"): 2,
    ("python", "guarded"): 3,
    ("python", "numpy"): 8,
    ("python", "long"): 2,
    ("python", "irregular"): 6,
    ("python", "mixed"): 5,
    ("c", "irregular"): 8,
    ("python", "complex"): 3,
    ("c", "complex"): 2,
    ("c", "loops"): 2,
    ("c", "guarded"): 4,
    ("c", "openmp"): 5,
    ("c", "long"): 1,
    ("python", "idioms"): 7,
    ("c", "idioms"): 6,
    ("python", "functions"): 1,
    ("c", "functions"): 1,
    ("python", "prange"): 3,
    ("python", "paths"): 3,
    ("python", "views"): 3,
    ("python", "arms"): 4,
    ("c", "arms"): 4,
}


def random_program(
    dice: Dice, family: tuple[Language, str] | None = None, favoured: Collection[str] = ()
) -> Specimen:
    weights = {each: share * (20 if each[1] in favoured else 1) for each, share in FAMILIES.items()}
    language, kind = family or dice.weighted(weights)
    if kind == "mixed":
        return with_cpython(dice, random_program(dice, ("python", dice.pick(_MIXED))))
    dialect = PlainPython() if language == "python" else PlainC(paged=dice.chance(40))
    if kind == "loops":
        return random_kernel(dice, language, affine=dice.chance(40), dialect=dialect)
    if kind == "irregular":
        if language == "c" and dice.chance(20):
            dialect = PlainC(paged=False, old_style=True)
        return random_irregular_kernel(dice, language, dialect=dialect)
    if kind == "complex":
        return random_complex_program(dice, dialect)
    if kind == "arrays":
        return random_array_kernel(dice, dialect)
    writer = Writer(dice, dialect)
    return writer.specimen(_WRITTEN[kind](writer))


def mode_of(program: Specimen) -> FpMode:
    return "fast" if APPROXIMATE in program.source else "strict"


def random_idiom(dice: Dice) -> Specimen:
    """As a kernel, to take steps on."""
    writer = Writer(dice, DIALECTS["c" if dice.chance(40) else "python"])
    return writer.specimen(idioms(writer))
