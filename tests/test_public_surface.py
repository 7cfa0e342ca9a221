"""What users may rely on. Once released, a line of public_surface.txt is never changed or removed,
other than to add an optional argument."""

import dataclasses
import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import typer.main

import loopwright as lw
from loopwright.cli import app
from loopwright.ir.types import DType

HERE = Path(__file__).parent


def signature(function):
    """Without annotations, which are free to change."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


def members(title, kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for name in sorted({*vars(kind), *(each.name for each in fields)}):
        if not name.startswith("_"):
            member = getattr(kind, name, None)
            yield f"{title}.{name}{signature(member) if callable(member) else ''}"


def described(name, value):
    if value is getattr(np, name, None):
        yield f"{name} = numpy.{name}"
    elif isinstance(value, DType):
        yield f"{name} = {value.numpy}"
    elif not inspect.isclass(value):
        yield f"{name}{signature(value)}"
    elif issubclass(value, Exception):
        yield f"{name} < {value.__base__.__name__}"
    else:
        yield f"{name}{signature(value)}"
        yield from members(name, value)


def surface():
    for name in lw.__all__:
        yield from described(name, getattr(lw, name))
    for name in lw.strategies.__all__:
        yield from described(f"strategies.{name}", getattr(lw.strategies, name))
    for name, command in typer.main.get_command(app).commands.items():
        options = (option for each in command.params for option in each.opts)
        yield f"loopwright {name} {' '.join(sorted(o for o in options if o.startswith('-')))}"


def test_names_and_signatures_are_the_released_ones():
    assert list(surface()) == (HERE / "public_surface.txt").read_text().splitlines()


def test_the_manual_names_all_of_it_and_no_more():
    page = (HERE.parent / "docs/api.md").read_text()
    assert set(re.findall(r"\blw\.(\w+)", page)) == {*lw.__all__, "strategies"}
    named = set(re.findall(r"`s\.(\w+)", page))
    steps = set(re.findall(r"(?m)^### ([a-z]\w*)", (HERE.parent / "docs/steps.md").read_text()))
    assert named | steps == {name for name in vars(lw.Schedule) if not name.startswith("_")}


def test_what_calls_give_back_has_the_attributes_of_the_manual():
    def prefix_sums(a: lw.i64[:]):
        for i in range(1, len(a)):
            a[i] += a[i - 1]

    kernel, jitted = lw.kernel(prefix_sums), lw.jit(prefix_sums)
    schedule = lw.Schedule(kernel)
    with pytest.raises(lw.IllegalSchedule) as refusal:
        schedule.parallelize("i")
    error = refusal.value
    for value, names in [
        (kernel, "py_func"),
        (jitted, "py_func schedule"),
        (schedule.dependences()[0], "kind array source sink loops distance carrier"),
        (error, "message place witness repair"),
        (error.place, "file line column"),
        (error.witness.source, "statement iterators action text place"),
        (lw.Mismatch("differs"), "inputs"),
    ]:
        assert set(names.split()) <= set(dir(value))
