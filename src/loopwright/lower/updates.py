"""Which updates a schedule has left as they were.

Reordered, a sum of signed integers may overflow where the source's did not, so it must wrap. That
takes unsigned arithmetic, which gcc regroups, and a short sum then loses its vectors.
"""

from collections import defaultdict

from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Address, Leaf, placed_leaves, shared_depth

# With the number of loops that it shares with the store before it. Together these fix their order.
_Store = tuple[Statement, Leaf, int]


def updates_in_order(source: Program, program: Program) -> set[str]:
    """The names of the statements to whose arrays both programs store in the same order."""
    old, new = _stores(source), _stores(program)
    return {each.name for array in new if new[array] == old[array] for each, _, _ in new[array]}


def _stores(program: Program) -> dict[str, list[_Store]]:
    found, latest = defaultdict[str, list[_Store]](list), dict[str, Address]()
    for address, leaf in placed_leaves(program.body):
        statement = program.statement[leaf.statement]
        array = statement.target.array
        found[array].append((statement, leaf, shared_depth(latest.get(array, ()), address)))
        latest[array] = address
    return found
