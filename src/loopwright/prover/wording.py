"""What the prover says."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from loopwright.ir.affine import TRUE, all_of, var
from loopwright.ir.errors import Instance, Place, UnprovenSchedule, Witness, bindings
from loopwright.ir.expr import Call, walk
from loopwright.ir.printer import format_affine, format_condition
from loopwright.poly.convert import from_set, to_set
from loopwright.poly.spaces import as_set
from loopwright.prover.check.doubts import Doubt, Gap
from loopwright.prover.check.safety import size_ranges
from loopwright.prover.check.verdict import Pair
from loopwright.prover.reading.source import CFunction
from loopwright.prover.routine import GOING, Need, shown
from loopwright.prover.sides import Side

_REASONS: dict[Gap | Need, str] = {
    Gap.OTHER_STATEMENT: "{new} is no statement of the original",
    Gap.ADDED_INSTANCES: "{new} runs where {old} does not",
    Gap.MISSING_INSTANCES: "some of the work of {old} is not done",
    Gap.REVERSED: "{new} and {old} run in another order than in the original, or one runs twice",
    Gap.OTHER_VALUE: "a value at {new} is not the one at {old}",
    Gap.UNINITIALISED: "{any} may use a value that was never stored, or that another thread holds",
    Gap.UNORDERED: 'threads take the terms at {new} in any order, which needs fp="fast"',
    Gap.OTHER_TERMS: "the terms of the reduction at {new} were not matched with those at {old}",
    Gap.NEVER_DEFINED: "the original is out of bounds, or overflows, whenever it does anything",
    Gap.OUT_OF_BOUNDS: "{new} may reach outside {array}, or where the original does not go",
    Gap.LEAVES_ROW: "a flat subscript of {array} at {old} may run from one row into the next, "
    "which an `assert` could rule out",
    Gap.MAY_TRAP: "{new} has a division that the original may not make",
    Gap.RACE: "{old} and {new} may reach one cell of {array} at once",
    Gap.LOCKED: "what {new} leaves in {array} may depend on the order or number of the threads",
    Gap.SHARED_COUNTER: "{new} assigns to {array}, which the threads share",
    Need.NO_OVERFLOW: "an integer at {any} may overflow, at sizes far below their types' limits",
    Need.ENDS: "the loop at {any} may not end",
    Need.LENGTH: "a length at {any} may be negative",
    Need.ALIGNED: "a vector at {any} needs an alignment that its address may not have",
    Need.IN_SECTION: "{any} may update a cell outside the section of its reduction",
    Need.RESTRICTED: "{any} may reach a cell that a `restrict` pointer has to itself",
    Need.VALID_CALL: "{any} may be undefined, or raise an error",
    Need.NO_ABORT: "{any} may end the program",
}


def _spot(place: Place | None, otherwise: str) -> str:
    return f"{os.path.basename(place.file)}:{place.line}" if place else otherwise


def setback(failure: Doubt | UnprovenSchedule) -> str:
    if isinstance(failure, Doubt):
        return f"The proof fails since {reason(failure)}."
    if failure.place is None:
        return f"The proof stopped: {failure.message}."
    return f"{failure.place}: the prover cannot follow this: {failure.message}."


def reason(doubt: Doubt) -> str:
    return _REASONS[Need.ENDS if doubt.array == GOING else doubt.gap].format(
        new=_spot(doubt.new, "the rewrite"),
        old=_spot(doubt.old, "the original"),
        any=_spot(doubt.new or doubt.old, "the rewrite"),
        array=f"`{shown(doubt.array)}`" if doubt.array else "an array",
    )


def difference(kind: str, text: str, witness: Witness, threads: int) -> str:
    sizes = f"With {bindings(witness.params)}" if witness.params else "In any call"
    cell = witness.array + "".join(f"[{at}]" for at in witness.index)
    if kind == "race":
        head = f"{sizes}, two iterations or threads may reach {cell} at once:"
        return "\n".join(
            [head, *(_row(each, f"{each.action} it") for each in (witness.source, witness.sink))]
        )
    head = f"{sizes}{f' and {threads} threads' * (threads > 1)}, {text}."
    if kind != "value":
        what = (
            f"{witness.sink.action} {cell}"
            if witness.sink.statement
            else "is where the proof failed"
        )
        return f"{head}\n{_row(witness.sink, what)}"
    rows = (
        _row(each, "stores to it last" if each.statement else "is not known to store to it")
        for each in (witness.source, witness.sink)
    )
    return "\n".join([head, *rows])


def _row(instance: Instance, what: str) -> str:
    at = f", at {bindings(instance.iterators)}" if instance.iterators else ""
    text = instance.text if len(instance.text) < 160 else f"{instance.text[:156]} ..."
    return f"  {instance.place.file}:{instance.place.line} {what}{at}\n      {text}"


def tested(calls: Sequence[Mapping[str, int]]) -> str:
    if not calls:
        return "No test call could be made."
    largest = {shown(name): max(each[name] for each in calls) for name in calls[0]}
    reach = f", with sizes up to {bindings(largest)}" if largest else ""
    return f"No difference showed in {len(calls)} test calls{reach}."


def assumptions(pair: Pair, sides: Sequence[Side], headroom: int) -> Iterator[str]:
    old, new = pair.old, pair.new
    yield "Pointers that may overlap are apart."
    if headroom > 1:
        yield "Sizes and their products are not so near their type's limit that a bound overflows."
    positive = to_set(all_of(var(name) >= 1 for name in old.sizes if name[0] != "!"), ()).params()
    positive = positive.intersect(size_ranges((old, new)))
    narrower = pair.calls.sizes.intersect(positive).coalesce().gist(positive)
    if (within := from_set(as_set(narrower), ())) != TRUE:
        named = within.substitute({name: var(shown(name)) for name in within.names})
        yield f"The original is defined, which for positive sizes means {format_condition(named)}."
    if new.allocates:
        yield "Each allocation succeeds."
    parts = (part for each in new.actions for part in walk(each.statement.value))
    if any(
        isinstance(e, Call) and e.op in ("add", "sub", "mul") and e.dtype.kind == "int"
        for e in parts
    ):
        yield "Signed arithmetic on data wraps, where the rewrite has partial results of its own."
    for side in {each.code.place.file: each for each in sides}.values():
        if not isinstance(side.code, CFunction):
            shapes = (
                f"`{name}` is {' by '.join(format_affine(e) for e in array.shape if e)}"
                for name, array in side.routine.arrays.items()
                if array.role == "argument" and array.shape
            )
            if any(isinstance(each.code, CFunction) for each in sides):
                yield f"The kernel's arrays are contiguous, and {', '.join(shapes)}."
        else:
            directives = side.code.unit.source.directives
            if any(each.name in ("if", "ifdef", "ifndef") for each in directives):
                flags = " ".join(("-fopenmp", *side.code.unit.flags))
                yield f"{side.code.place.file} is built as it was read, with `{flags}`."
