"""The flags and bounds of `ir/control.py`, in terms of the exits and loops that the user wrote."""

from collections.abc import Iterable

from loopwright.explain.subscripts import unwrapped
from loopwright.ir.control import as_bound, assuming, control_of, controls, shared_controls
from loopwright.ir.errors import Place
from loopwright.ir.printer import format_expr, format_statement
from loopwright.ir.program import Program
from loopwright.ir.statement import Statement
from loopwright.ir.tree import Loop, loops


def is_control(program: Program, array: str | None) -> bool:
    return array in program.array and program.array[array].is_control


def is_exit(program: Program, statement: Statement) -> bool:
    return statement.target in controls(statement, program.array)


def exits_of(program: Program, loop: Loop) -> list[Statement]:
    """The statements in it that leave it."""
    inside = [program.statement[leaf.statement] for leaf in loop.leaves]
    tests = shared_controls(inside, program.array) if program.has_controls else ()
    return [each for each in inside if each.target in tests]


def early_end(program: Program, loop: Loop) -> str | None:
    """Such as "may be left at line 7", if it may."""
    exits = exits_of(program, loop)
    return f"may be left at {_lines(each.place for each in exits)}" if exits else None


def loop_reason(program: Program, loop: Loop) -> str:
    """How the data end a loop, as a sentence with no stop."""
    if end := early_end(program, loop):
        return f'the loop "{loop.name}" {end}'
    return f'the loop "{loop.name}" takes its bounds from data'


def control_reason(program: Program, control: str) -> str:
    """What a flag or a bound stands for, as a sentence with no stop."""
    setters = [each for each in program.statements if each.target.array == control]
    exits = [each for each in setters if is_exit(program, each)]
    for _, loop in loops(program.body):
        inside = (program.statement[leaf.statement] for leaf in loop.leaves)
        bounds = filter(as_bound, shared_controls(inside, program.array))
        if any(control_of(test, program.array) == control for test in bounds):
            return f'the loop "{loop.name}" takes its bounds from data'
        if left := [each for each in exits_of(program, loop) if each in exits]:
            return f'the loop "{loop.name}" may be left at {_lines(each.place for each in left)}'
    if exits:
        return f"the code after {_lines(each.place for each in exits)} may be skipped"
    return f"the test at {_lines(each.place for each in setters)} decides what runs"


def control_change(program: Program, control: str) -> str:
    """Why a step may not reorder the uses of a flag or a bound."""
    is_bound = program.array[control].dtype.is_integer
    harm = "part it from them" if is_bound else "move code across that point"
    return f"{control_reason(program, control)}, and the step would {harm}"


def with_plain_subscripts(program: Program, statement: Statement) -> Statement:
    """An iterator with bounds from data may be negative, which its subscripts spell out."""
    is_known = program.has_controls and statement.arrays <= program.array.keys()
    return unwrapped(program, statement) if is_known else statement


def as_written(program: Program, statement: Statement) -> str:
    """The statement without the tests of flags and bounds, which the user did not write."""
    statement = with_plain_subscripts(program, statement)
    bare = assuming(statement, len(controls(statement, program.array)))
    if not is_control(program, statement.target.array):
        return format_statement(bare)
    if is_exit(program, statement):
        return format_statement(bare, "break")
    is_test = not statement.target.dtype.is_integer
    return f"{'if' if is_test else 'loop bound'} {format_expr(statement.value)}"


def _lines(places: Iterable[Place]) -> str:
    *first, last = sorted({place.line for place in places})
    return f"lines {', '.join(map(str, first))} and {last}" if first else f"line {last}"
