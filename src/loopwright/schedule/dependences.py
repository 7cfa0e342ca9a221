"""What a schedule shows of itself: its dependences and its parallelism."""

from dataclasses import dataclass
from itertools import product

from loopwright.explain.control import control_reason, early_end, is_control
from loopwright.explain.witness import conflict_case
from loopwright.ir.program import Program
from loopwright.ir.tree import loops, loops_along, placed_leaves
from loopwright.poly.distances import distances
from loopwright.poly.order import relative_order
from loopwright.poly.sharing import sharing
from loopwright.poly.usage import Usage, access_relation
from loopwright.schedule.listed_control import control_scalars
from loopwright.verify.checker import Proven


@dataclass(frozen=True)
class Dependence:
    """Instances of `source` and later ones of `sink` touch one cell of `array`.

    `distance` has the least and the greatest gap in each of the `loops` that they share, with None
    for no bound. `carrier` is the outermost of those in which they differ, if any.
    """

    kind: str
    array: str
    source: str
    sink: str
    loops: tuple[str, ...]
    distance: tuple[tuple[int | None, int | None], ...]
    carrier: str | None

    @property
    def gaps(self) -> str:
        pairs = zip(self.loops, self.distance, strict=True)
        return ", ".join(f"{name}: {_gap(*gap)}" for name, gap in pairs)

    def __str__(self) -> str:
        shared = f" at distance ({self.gaps})" if self.loops else ""
        carried = f', carried by "{self.carrier}"' if self.carrier else ""
        return f"{self.kind} on {self.array}: {self.source} -> {self.sink}{shared}{carried}"


def _gap(low: int | None, high: int | None) -> str:
    if low is None or high is None:
        return "any" if low is high else f"<= {high}" if low is None else f">= {low}"
    return str(low) if low == high else f"{low} to {high}"


def dependences(program: Program) -> list[Dependence]:
    found, hidden = [], control_scalars(program)
    for first, second in product(placed_leaves(program.body), repeat=2):
        one, other = (program.statement[leaf.statement] for _, leaf in (first, second))
        if one.target.array not in other.arrays and other.target.array not in one.arrays:
            continue
        order = relative_order(first, second)
        names = tuple(
            loop.name for loop in loops_along(program.body, first[0])[: len(order.levels)]
        )
        for source, sink in product(one.references, other.references):
            if source.access.array in hidden:
                continue
            if source.access.array == sink.access.array and (source.writes or sink.writes):
                kind = "anti" if not source.writes else "output" if sink.writes else "flow"
                usages = (
                    Usage((access_relation(one, source),)),
                    Usage((access_relation(other, sink),)),
                )
                for level, gaps in distances(*usages, order):
                    carrier = names[level] if level < len(names) else None
                    ends = source.access.array, one.label, other.label
                    found.append(Dependence(kind, *ends, names, gaps, carrier))
    return list(dict.fromkeys(found))


def parallelism(proven: Proven) -> dict[str, str | None]:
    """For each loop, None if it could take threads, and otherwise why not."""
    program, reasons = proven.program, dict[str, str | None]()
    for address, loop in loops(program.body):
        if loop.hidden or reasons.setdefault(loop.name, None) is not None:
            continue
        if loop.axis == "opaque":
            reasons[loop.name] = "it is an opaque axis"
        elif end := early_end(program, loop):
            reasons[loop.name] = f"it {end}"
        elif (races := sharing(program, address, proven.fp).races) and (
            case := conflict_case(races, program, proven.fp)
        ):
            ends = [
                f"{end.statement.label} {'writes' if end.reference.writes else 'reads'}"
                for end in (case.source, case.sink)
            ]
            reason = f"{ends[0]} a cell of {case.array} that {ends[1]} in a later iteration"
            if is_control(program, case.array):
                reason = control_reason(program, case.array)
            elif not sharing(program, address, "fast").races:
                reason = (
                    f'it is a floating-point reduction into {case.array}, which needs fp="fast"'
                )
            reasons[loop.name] = reason if case.exact else f"depending on the data, {reason}"
    return reasons
