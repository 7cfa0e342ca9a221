"""Small operations on relations between instances. Call them only inside a `query`."""

import islpy as isl

from loopwright.ir.affine import Affine, Condition, var
from loopwright.ir.expr import lookup_name
from loopwright.ir.statement import Statement
from loopwright.poly.convert import Names, space, to_map, to_set
from loopwright.poly.flow import Relation


def lookup_names(count: int) -> Names:
    return tuple(map(lookup_name, range(count)))


def identity(rank: int) -> Relation:
    return isl.Set.universe(space(rank)).identity()


def function(names: Names, values: tuple[Affine, ...], where: Condition) -> Relation:
    return to_map(values, names).intersect_domain(to_set(where, names))


def extended(pairs: Relation, lookups: int) -> Relation:
    """With the same values of some lookups added to both sides."""
    return pairs.flat_product(identity(lookups)) if lookups else pairs


def starts_only(pairs: Relation, names: Names, where: Condition) -> bool:
    return pairs.domain().is_subset(to_set(where, names))


def reaches_only(pairs: Relation, names: Names, where: Condition) -> bool:
    return pairs.range().is_subset(to_set(where, names))


def starting(pairs: Relation, names: Names, where: Condition) -> Relation:
    return pairs.intersect_domain(to_set(where, names))


def reaching(pairs: Relation, names: Names, where: Condition) -> Relation:
    return pairs.intersect_range(to_set(where, names))


def without(pairs: Relation | None, others: Relation | None) -> Relation | None:
    """The difference, with None for an empty relation."""
    if pairs is None or (others is not None and pairs.is_subset(others)):
        return None
    left = pairs if others is None else pairs.subtract(others)
    return None if left.is_empty() else left


def retargeted(reads: Relation, writer: Statement, instance: tuple[Affine, ...]) -> Relation:
    """A relation to instances of `writer`, as one to the old `instance` that each stands for."""
    if instance == tuple(map(var, writer.iterators)):
        return reads
    lookups = lookup_names(len(writer.target.lookups))
    return reads.apply_range(to_map((*instance, *map(var, lookups)), writer.iterators + lookups))


def agree(
    pairs: Relation,
    old: tuple[Names, Affine | Condition],
    new: tuple[Names, Affine | Condition],
    lookups: int,
) -> bool:
    """Whether `new` at each instance equals `old` at the instance that `pairs` takes it to."""
    pairs, extra = extended(pairs, lookups), lookup_names(lookups)
    (old_names, one), (new_names, other) = old, new
    if isinstance(one, Affine) or isinstance(other, Affine):
        assert isinstance(one, Affine) and isinstance(other, Affine)
        wanted = pairs.apply_range(to_map((one,), old_names + extra))
        return wanted.is_subset(to_map((other,), new_names + extra))
    return pairs.intersect_range(to_set(one, old_names + extra)).is_equal(
        pairs.intersect_domain(to_set(other, new_names + extra))
    )
