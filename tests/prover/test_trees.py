"""What the prover learns from a syntax tree alone."""

from pycparser import c_ast

from loopwright.prover.reading.trees import ChangedNames


def test_a_node_is_not_taken_for_a_freed_one_at_its_address():
    changed, counters = ChangedNames(), [c_ast.ID(name) for name in "ijk"]
    found = [changed[c_ast.UnaryOp("p++", counter)] for counter in counters]
    assert found == [{"i"}, {"j"}, {"k"}]
