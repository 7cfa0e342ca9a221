import pytest

import loopwright as lw
from loopwright.ir.affine import all_of, var
from loopwright.poly.convert import to_set
from loopwright.poly.flow import Initial, Reader, flow_problem, flows, is_live_in
from loopwright.testing.order import executions
from tests.schedule import kernels as k
from tests.schedule.harness import scheduled


def by_running(program, array, sizes):
    """Each read of the array with the write before it, as tuples of names and numbers."""
    last, found = {}, set()
    for each in executions(program, sizes):
        statement = each.statement
        instance = tuple(each.values[name] for name in statement.iterators)
        for reference in (r for r in statement.references if r.access.array == array):
            cell = tuple(index.evaluate(each.values) for index in reference.access.indices)
            if reference.writes:
                last[cell] = statement.name, instance
            else:
                source, at = last.get(cell, (Initial(array), cell))
                found.add((Reader(statement.name, reference.path), source, instance + at))
    return found


def by_analysis(program, array, sizes):
    fixed = to_set(all_of(var(name).equals(at) for name, at in sizes.items()), ()).params()
    found = set()
    for reader, sources in flows(flow_problem(program, program.body, 0, array)).items():
        for source, relation in sources.items():
            points = relation.intersect_params(fixed).wrap().flatten().project_out_all_params()
            listed = []
            points.foreach_point(listed.append)
            for point in listed:
                numbers = point.get_multi_val()
                at = tuple(numbers.get_at(n).to_python() for n in range(len(numbers.get_list())))
                found.add((reader, source, at))
    return found


@pytest.mark.parametrize(
    ("kernel", "script", "array"),
    [
        (k.matvec, 'split("i", 2); split("j", 3); separate_tail()', "total"),
        (k.solve, 'cut("j", 2)', "x"),
        (k.stepped, 'tile(["i", "j"], [3, 2])', "a"),
        (k.seidel, 'skew("j", "i"); tile(["i", "j"], [2, 2])', "a"),
        (k.last_value, 'tile(["i", "j"], [2, 3])', "t"),
        (k.blur, 'shift("y", 2); fuse("i", "y"); contract("t")', "t"),
        (k.integer_sum, 'reorder("j", "i"); cut("i", "j"); reverse("i_below")', "total"),
    ],
)
def test_each_read_gets_the_write_that_running_the_loops_gives_it(kernel, script, array):
    program = scheduled(kernel, script)._program
    for numbers in ((5, 5), (6, 2), (4, 7)):
        sizes = {size.name: numbers[size.name == "m"] for size in program.sizes}
        assert by_analysis(program, array, sizes) == by_running(program, array, sizes)


def test_a_scalar_stays_private_under_separated_tiles():
    # isl's own dataflow analysis finds a read here that nothing feeds.
    program = scheduled(k.matvec, 'split("i", 2); split("j", 3); separate_tail()')._program
    assert not is_live_in(program, program.body[0].body, 1, "total")


@pytest.mark.slow
def test_a_domain_that_isl_gives_one_division_twice_does_not_crash_it():
    @lw.kernel
    def strided(a: lw.f32[:], n: int, m: int):
        for i in range(n):
            for j in range(n):
                a[i + 2] = max(a[i + 2], a[(j - 2) % 3 + 2])
        for i in range(m - 1, -1, -2):
            for j in range(n):
                a[i] = min(a[i], a[j + 1])
            a[i] += a[i]

    tiled = "S1[i, j] -> [(i + j) // 4, (i + j) % 4, j, 1]"
    with pytest.raises(lw.IllegalSchedule):
        lw.Schedule(strided, fp="fast").reschedule(
            f"{{ S0[i, j] -> [i, j, 0, 0]; {tiled}; S2[i] -> [i, 0, 0, 2] }}"
        )
