"""The built-in rules, in the order in which they are offered each loop."""

from loopwright.auto.builtin import BuiltinRule
from loopwright.auto.rules.blas import LibraryCalls
from loopwright.auto.rules.borders import Borders, Triangles
from loopwright.auto.rules.closures import Closures
from loopwright.auto.rules.contraction import Contractions, SmallProducts
from loopwright.auto.rules.fusion import Fusion
from loopwright.auto.rules.hand_tiles import HandTiled
from loopwright.auto.rules.interleaving import Interleaving, Staggering
from loopwright.auto.rules.invariants import Invariants
from loopwright.auto.rules.irregular import Irregular
from loopwright.auto.rules.lanes import Lanes
from loopwright.auto.rules.layouts import Layouts
from loopwright.auto.rules.locality import Forwarding, Pipelines
from loopwright.auto.rules.offsets import Offsets
from loopwright.auto.rules.panels import Panels
from loopwright.auto.rules.parallelism import Distribution, Hoisting, Pivots, PlutoSearch
from loopwright.auto.rules.recurrences import Diagonals, RightLooking
from loopwright.auto.rules.repeats import Repeats
from loopwright.auto.rules.row_groups import RowGroups, SumsOfRows
from loopwright.auto.rules.stencil import TimeTiles
from loopwright.auto.rules.substitution import Substitutions
from loopwright.auto.rules.thin_products import ThinProducts
from loopwright.auto.rules.threads_alone import DotProducts, ThreadsAlone

BUILTIN_RULES: tuple[BuiltinRule, ...] = (
    Forwarding(),
    Offsets(),
    Layouts(),
    Fusion(),
    Pipelines(),
    LibraryCalls(),
    Diagonals(),
    HandTiled(),
    Closures(),
    ThinProducts(),
    SmallProducts(),
    Contractions(),
    RowGroups(),
    SumsOfRows(),
    Distribution(),
    Hoisting(),
    Irregular(),
    Substitutions(),
    RightLooking(),
    Panels(),
    Staggering(),
    TimeTiles(),
    Pivots(),
    Interleaving(),
    PlutoSearch(),
    Borders(),
    Triangles(),
    Invariants(),
    Repeats(),
    Lanes(),
)

# For the sizes at which tiles, packing and strips do not pay.
LIGHT_RULES: tuple[BuiltinRule, ...] = (DotProducts(), ThreadsAlone())

# For a nest on which the others have run out of budget.
SIMPLE_RULES: tuple[BuiltinRule, ...] = (Hoisting(), Irregular(), Lanes())
