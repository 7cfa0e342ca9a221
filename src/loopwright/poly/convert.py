"""Between the IR's affine functions and isl's objects.

A set's dimensions are the given `names`, by position; every other name is a parameter.
"""

from functools import reduce
from typing import TypeAlias

import islpy as isl

from loopwright.ir.affine import (
    Affine,
    Atom,
    Choice,
    Condition,
    Constraint,
    Extremum,
    Floor,
    Mod,
    affine,
    all_of,
    any_of,
    choose,
    divisions_in,
    var,
)
from loopwright.poly.budget import CONTEXT, charge, query

Names: TypeAlias = tuple[str, ...]

_FEW_PIECES = 16

PARAM, IN, OUT, SET, DIV = (
    isl.dim_type.param,
    isl.dim_type.in_,
    isl.dim_type.out,
    isl.dim_type.set,
    isl.dim_type.div,
)


def value(number: int) -> isl.Val:
    return isl.Val.read_from_str(CONTEXT, str(number))


def identifier(name: str) -> isl.Id:
    return isl.Id(name, context=CONTEXT)


@query
def space(rank: int, parameters: Names = ()) -> isl.Space:
    made = isl.Space.set_alloc(CONTEXT, len(parameters), rank)
    for number, name in enumerate(parameters):
        made = made.set_dim_id(PARAM, number, identifier(name))
    return made


@query
def to_function(function: Affine, names: Names) -> isl.PwAff:
    if not function.is_linear:
        # isl's count misses what many floors cost: each of its operations is slower.
        charge(len(set(divisions_in(function))) ** 6 // 256)
    parameters = tuple(sorted(function.names.difference(names)))
    linear = isl.Aff.zero_on_domain_space(space(len(names), parameters))
    linear = linear.set_constant_val(value(function.constant))
    others = []
    for atom, weight in function.terms:
        if not isinstance(atom, str):
            others.append(_atom_function(atom, names).scale_val(value(weight)))
        elif atom in names:
            linear = linear.set_coefficient_val(IN, names.index(atom), value(weight))
        else:
            linear = linear.set_coefficient_val(PARAM, parameters.index(atom), value(weight))
    return reduce(isl.PwAff.add, others, isl.PwAff.from_aff(linear))


def _atom_function(atom: Atom, names: Names) -> isl.PwAff:
    match atom:
        case str():
            return to_function(var(atom), names)
        case Floor(inner, divisor):
            return to_function(inner, names).scale_down_val(value(divisor)).floor()
        case Mod(inner, divisor):
            return to_function(inner, names).mod_val(value(divisor))
        case Extremum(op, parts):
            pick = isl.PwAff.min if op == "min" else isl.PwAff.max
            return reduce(pick, (to_function(part, names) for part in parts))
        case Choice(condition, then, otherwise):
            where = to_set(condition, names)
            chosen = to_function(then, names).intersect_domain(where)
            return chosen.union_add(to_function(otherwise, names).subtract_domain(where))


@query
def to_set(condition: Condition, names: Names) -> isl.Set:
    if isinstance(condition, Constraint):
        if (alternatives := _alternatives(condition)) is not None:
            return to_set(alternatives, names)
        function = to_function(condition.value, names)
        return function.nonneg_set() if condition.op == ">=" else function.zero_set()
    parts = (to_set(part, names) for part in condition.parts)
    if condition.op == "and":
        # With floors, coalescing on the way costs more than it saves.
        meet = isl.Set.intersect if any(divisions_in(condition)) else _intersection
        return reduce(meet, parts, isl.Set.universe(space(len(names)))).coalesce()
    return reduce(isl.Set.union, parts, isl.Set.empty(space(len(names)))).coalesce()


def _alternatives(constraint: Constraint) -> Condition | None:
    """`i >= min(a, b)` as `i >= a or i >= b`, which spares isl comparing each with the others."""
    for atom, weight in constraint.value.terms if constraint.op == ">=" else ():
        if isinstance(atom, Extremum) and (atom.op == "max") == (weight > 0):
            rest = constraint.value - Affine(((atom, weight),))
            return any_of(rest + each * weight >= 0 for each in atom.values)
    return None


def _intersection(first: isl.Set, second: isl.Set) -> isl.Set:
    """The pieces multiply, so those that are empty or covered are dropped on the way."""
    return (first.coalesce() if first.n_basic_set() > _FEW_PIECES else first).intersect(second)


@query
def to_map(functions: tuple[Affine, ...], names: Names) -> isl.Map:
    """The map from points over `names` to the values of `functions`."""
    parts = (isl.Map.from_pw_aff(to_function(function, names)) for function in functions)
    nowhere = isl.Map.from_domain(isl.Set.universe(space(len(names))))
    return reduce(isl.Map.flat_range_product, parts, nowhere)


def from_set(points: isl.Set, names: Names) -> Condition:
    return any_of(
        all_of(_from_constraint(constraint, names) for constraint in piece.get_constraints())
        for piece in points.compute_divs().get_basic_sets()
    )


def _from_constraint(constraint: isl.Constraint, names: Names) -> Condition:
    function = from_linear(constraint.get_aff(), names)
    return function.equals(0) if constraint.is_equality() else function >= 0


def from_linear(function: isl.Aff, names: Names) -> Affine:
    """The floor of `function`, which isl lets have a denominator."""
    denominator = function.get_denominator_val()
    scaled = function.scale_val(denominator)
    total = affine(scaled.get_constant_val().to_python())
    for kind in (PARAM, IN, DIV):
        for number in range(scaled.dim(kind)):
            if not (weight := scaled.get_coefficient_val(kind, number).to_python()):
                continue
            if kind == DIV:
                total += from_linear(scaled.get_div(number), names) * weight
            else:
                name = names[number] if kind == IN else scaled.get_dim_name(PARAM, number)
                total += var(str(name)) * weight
    return total // denominator.to_python()


def from_function(function: isl.PwAff, names: Names) -> Affine:
    """A total function that agrees with `function` wherever that is defined."""
    function = function.coalesce()
    defined = function.domain()
    pieces = function.get_pieces()
    result = from_linear(pieces.pop()[1], names) if pieces else affine(0)
    for where, piece in reversed(pieces):
        result = choose(from_set(where.gist(defined), names), from_linear(piece, names), result)
    return result


def as_function(function: isl.Map) -> isl.PwMultiAff:
    """isl's conversion is checked, since it has the fault that `extremes.lexmax` describes."""
    whole = isl.PwMultiAff.from_map(function)
    if not function.is_subset(isl.Map.from_pw_multi_aff(whole)):
        raise isl.Error("it takes a relation for a function that it is not")
    return whole


def from_map(function: isl.Map, names: Names) -> tuple[Affine, ...]:
    """The coordinates of a single-valued map."""
    whole = as_function(function)
    return tuple(from_function(whole.get_pw_aff(at), names) for at in range(whole.dim(OUT)))
