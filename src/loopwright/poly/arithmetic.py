"""Questions about affine conditions, for parts that do not speak isl. Names range over integers."""

import islpy as isl

from loopwright.ir.affine import TRUE, Affine, Condition, affine
from loopwright.poly.budget import query
from loopwright.poly.convert import (
    Names,
    from_function,
    from_set,
    to_function,
    to_map,
    to_set,
)
from loopwright.poly.extremes import highest


@query
def satisfiable(condition: Condition) -> bool:
    return not to_set(condition, ()).is_empty()


@query
def pieces(condition: Condition) -> int:
    """How many convex sets isl takes to describe it."""
    return to_set(condition, ()).n_basic_set()


@query
def implies(given: Condition, claim: Condition) -> bool:
    return to_set(given, ()).is_subset(to_set(claim, ()))


@query
def exists(names: Names, condition: Condition) -> Condition:
    """The condition on the other names under which some value of `names` meets `condition`."""
    return from_set(isl.Set.from_params(to_set(condition, names).params()).coalesce(), ())


@query
def simplify(condition: Condition, given: Condition = TRUE) -> Condition:
    """A short condition that agrees with `condition` wherever `given` holds."""
    return from_set(to_set(condition, ()).gist(to_set(given, ())).coalesce(), ())


@query
def simplify_function(function: Affine, given: Condition) -> Affine:
    """A short function that agrees with `function` wherever `given` holds."""
    if function.is_linear:
        return function
    context = to_set(given, ())
    return from_function(to_function(function, ()).intersect_domain(context).gist(context), ())


@query
def greatest(function: Affine, names: Names, where: Condition) -> Affine | None:
    """The maximum over the values of `names` that meet `where`, as a function of the other names.

    It is None if unbounded, and means nothing where no value meets `where`.
    """
    values = _values(function, names, where)
    if values.is_empty():
        return affine(0)
    if not values.dim_has_upper_bound(isl.dim_type.set, 0):
        return None
    try:
        most = values.lexmax_pw_multi_aff().get_pw_aff(0)
    except isl.Error as error:
        # What looked like a bound was only the definition of a floor.
        if "unbounded" not in str(error):
            raise
        return None
    # The fault that `extremes.lexmax` describes would leave some values above the maximum.
    above = values.lex_gt_set(isl.Set.from_pw_aff(most))
    if not (above.is_empty() and values.params().is_subset(most.domain())):
        raise isl.Error("it overlooks some solutions")
    return from_function(most, ())


def least(function: Affine, names: Names, where: Condition) -> Affine | None:
    opposite = greatest(-function, names, where)
    return None if opposite is None else -opposite


@query
def constant_bound(function: Affine, where: Condition) -> int | None:
    """The maximum over every name, if there is one."""
    names = tuple(sorted(function.names | where.names))
    return highest(_values(function, names, where), 0)


def _values(function: Affine, names: Names, where: Condition) -> isl.Set:
    return to_set(where, names).apply(to_map((function,), names)).coalesce()


@query
def is_bounded(names: Names, where: Condition) -> bool:
    """Whether finitely many values of `names` meet `where`, whatever the other names are."""
    pieces = to_set(where, names).get_basic_sets()
    return all(piece.is_empty() or piece.is_bounded() for piece in pieces)


@query
def one_to_one(functions: tuple[Affine, ...], names: Names, where: Condition) -> bool:
    """Whether different values of `names` that meet `where` give different `functions`."""
    return to_map(functions, names).intersect_domain(to_set(where, names)).is_injective()


@query
def stride(function: Affine, names: Names, where: Condition) -> int:
    """The largest number by whose multiples the function moves as `names` vary."""
    values = _values(function, names, where)
    return 1 if values.is_empty() else int(values.get_stride(0).to_python())
