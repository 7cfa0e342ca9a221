"""From a scheduled program to code that only needs printing."""

from collections.abc import Callable
from typing import NamedTuple

from loopwright.ir.code import Code
from loopwright.ir.program import Program
from loopwright.ir.types import FpMode
from loopwright.lower.accumulators import shape_reductions
from loopwright.lower.alignment import align_stores
from loopwright.lower.assignments import make_assignments
from loopwright.lower.barriers import keep_pairs_scalar, keep_rows_apart, keep_short_loops_scalar
from loopwright.lower.blends import blend_stores
from loopwright.lower.branches import join_branches
from loopwright.lower.cases import unswitch_cases, unswitch_tests
from loopwright.lower.chains import keep_chains_scalar
from loopwright.lower.checks import insert_checks
from loopwright.lower.choices import join_choices
from loopwright.lower.commoning import pass_cells_on
from loopwright.lower.concurrency import choose_concurrency
from loopwright.lower.control import restore_control
from loopwright.lower.conversions import choose_conversions
from loopwright.lower.counters import narrow_counters
from loopwright.lower.declarations import declare_at_first_use
from loopwright.lower.digits import count_bits_at_once
from loopwright.lower.fills import drop_undefined, flatten_fills
from loopwright.lower.filters import pack_by_blocks
from loopwright.lower.flags import widen_flags
from loopwright.lower.functions import use_fast_functions
from loopwright.lower.guards import join_guards
from loopwright.lower.hoisting import hold_cells
from loopwright.lower.invariants import hoist_invariants
from loopwright.lower.job import Destination, Lowering
from loopwright.lower.leaders import hold_leaders
from loopwright.lower.lockstep import run_in_lockstep
from loopwright.lower.lookahead import prefetch_rows_ahead
from loopwright.lower.narrowing import narrow_integers
from loopwright.lower.outlining import outline_iterations, outline_nests
from loopwright.lower.picks import pick_without_branches
from loopwright.lower.pieces import cut_into_pieces
from loopwright.lower.polls import insert_polls
from loopwright.lower.prefetch import insert_prefetches
from loopwright.lower.recurrences import join_late_operands_last
from loopwright.lower.recycling import recycle_locals
from loopwright.lower.reductions import lower_reductions
from loopwright.lower.remainders import overlap_last_vectors
from loopwright.lower.scans import pick_in_scans
from loopwright.lower.searches import skip_in_searches
from loopwright.lower.selections import split_selections
from loopwright.lower.speculation import speculate
from loopwright.lower.staging import stage_accumulators
from loopwright.lower.storage import place_locals
from loopwright.lower.subtotals import reduce_in_strips
from loopwright.lower.teams import start_teams
from loopwright.lower.trimming import trim_buffers
from loopwright.lower.unrolling import unroll, unroll_light_loops
from loopwright.lower.unswitching import unswitch_checks
from loopwright.lower.vectors import set_whole_runs_apart, use_vector_types
from loopwright.lower.widening import widen_subscripts
from loopwright.lower.wrapping import spare_wrapping
from loopwright.poly.loopgen import generate

PASSES: tuple[Callable[[Code, Lowering], Code], ...] = (
    use_fast_functions,
    recycle_locals,
    drop_undefined,
    # The loops take their final shape. These still see all that the checker has proved parallel.
    unroll,
    restore_control,
    count_bits_at_once,
    run_in_lockstep,
    unswitch_cases,
    unswitch_tests,
    hold_cells,
    hold_leaders,
    insert_prefetches,
    join_branches,
    prefetch_rows_ahead,
    flatten_fills,
    choose_concurrency,
    cut_into_pieces,
    blend_stores,
    speculate,
    join_choices,
    unswitch_checks,
    skip_in_searches,
    pack_by_blocks,
    insert_polls,
    split_selections,
    # Innermost loops, while their bodies are still plain statements.
    widen_subscripts,
    unroll_light_loops,
    choose_conversions,
    narrow_counters,
    keep_chains_scalar,
    keep_short_loops_scalar,
    keep_rows_apart,
    set_whole_runs_apart,
    use_vector_types,
    overlap_last_vectors,
    align_stores,
    pass_cells_on,
    # Statements come apart. A reduction's terms are checked before they take a lock.
    insert_checks,
    hoist_invariants,
    start_teams,
    lower_reductions,
    make_assignments,
    join_guards,
    keep_pairs_scalar,
    pick_without_branches,
    pick_in_scans,
    join_late_operands_last,
    narrow_integers,
    widen_flags,
    reduce_in_strips,
    shape_reductions,
    stage_accumulators,
    spare_wrapping,
    # Storage, once it is known what is used.
    place_locals,
    trim_buffers,
    outline_iterations,
    outline_nests,
    declare_at_first_use,
)


class Lowered(NamedTuple):
    """`code` declares the locals and the scalar results. `status` is as in `Lowering`."""

    code: Code
    names: tuple[str, ...]
    status: str | None


def lower(program: Program, destination: Destination, fp: FpMode = "strict") -> Lowered:
    code = generate(program)
    job = Lowering(program, code, destination, fp)
    for each in PASSES:
        code = each(code, job)
    return Lowered(code, tuple(job.names), job.status)
