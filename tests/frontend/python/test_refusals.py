"""What cannot be translated exactly is refused by name, at its place."""

import importlib.util
import re
import textwrap

import numpy as np
import pytest

import loopwright as lw

HEADER = "import random\nimport numpy as np\nimport loopwright as lw\nTABLE = np.ones(3)\n"
SIGNATURE = "def f(a: lw.f64[:], g: lw.f32[:, :], at: lw.i64[:], small: lw.u8[:], k: int):\n"


def module_of(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# The construct at fault is marked with «.
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("«yield a", "`yield` is not supported"),
        ("a[0] = sum(«[x for x in a])", "64 items or fewer"),
        ("«print(a)", "calling `print` is not supported"),
        ("a[:] = «np.sort(a)", "`np.sort(a)` is left to NumPy"),
        ("a[0] = «random.random()", "calling `random.random`"),
        ("a[0] = «np.sum(a, where=True)", "unexpected keyword argument 'where'"),
        ("é = 'é'; a[0] = «a[0] < 1j", "complex numbers have no order"),
        ("a[0] = «missing", "`missing` is not defined"),
        ("a[0] = «TABLE[0]", "pass it as an argument"),
        ("for i in «range(a[0]): pass", "must be an integer"),
        ("for i in range(k):\n  «np.empty(at[i])", "depends on data"),
        ("a[0] = «a[0.5]", "a subscript must be an integer"),
        ("a[0] = «a[0, 1]", "2 subscripts for an array of 1"),
        ("small[0] = «small[0] + 300", "300 does not fit in u8"),
        ("«at += a", "does not store the f64 result"),
        ("«a[0] = a", "stores an array into one element"),
        ("a[0] = «a[0] & 1", "does not take f64"),
        ("for x in a: a[0] = «2 ** int(x)", "an int or a float"),
        ("if «a > 0: pass", "use np.any or np.all"),
        ("if a[0] > 0: t = 1.0\na[0] = «t", "`t` may be read before it is assigned"),
        ("for x in a:\n  a[0] = «t", "`t` is not defined"),
        ("for x in a:\n  t = «t + x", "`t` is read before it is assigned"),
        ("t = «a if k else 0.0", "on one path and a number"),
        ("t = ()\nfor x in a:\n  t = len(«t)", "changes from a sequence of 0 to a number"),
        ("t = g[0]\nfor x in a:\n  t = «t * x", "changes from a 1-dimensional array of f32"),
        ("s = 0.0\nfor x in a: s += x\nreturn «g * s", "may be f32 or f64"),
        ("for i in range(k):\n  «a[0] = 1.0\n  a = a + 1", "another name shares its memory"),
        ("t = np.where(k, g[0, 0], 0)\nu = t\n«u += a[0]", "an array with no dimensions"),
        ("t = «a[0, ...]", "a view with no dimensions"),
        ("«a[::2].ravel()[0] = 1", "may or may not be a view"),
        ("for x in a.ravel():\n  «a[1] = x", "may or may not share"),
        ("«for i in range(k):\n  a = a[1:]", "changes the shape of `a`"),
        ("«pairs = zip(a, at)", "an iterator can only be used directly"),
        ("return «round(0.5 * k, 1)", "Python's own numbers"),
        ("return «g.reshape(-1)", "is not affine"),
        ("return «f(a, g, at, small, k)", "recursion"),
        ("return «" + " + ".join(["a[0]"] * 300), "nested more than 200 deep"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value)[:30],
)
def test_the_construct_and_its_place_are_named(tmp_path, body, reason):
    text = HEADER + SIGNATURE + textwrap.indent(body, "    ") + "\n"
    before = text[: text.index("«")].split("\n")
    path = tmp_path / "user.py"
    path.write_text(text.replace("«", ""), encoding="utf-8")
    with pytest.raises(lw.SourceError, match=re.escape(reason)) as caught:
        lw.kernel(module_of(path).f)
    assert str(caught.value.place) == f"{path}:{len(before)}:{len(before[-1]) + 1}"


def test_a_store_through_a_reshaped_copy_is_refused(translation):
    def through_the_copy(g):
        g.reshape(-1)[0] = 1.0

    def behind_its_back(g):
        flat = g.ravel()
        g[0, 0] = 1.0
        return flat[0]

    def in_the_next_iteration(g):
        flat, total = np.zeros(6), 0.0
        for _ in range(3):
            g[0, 0] += 1
            total += flat[0]
            flat = g.ravel()
        return total

    def to_its_successor(g):
        u, flat, total = g + 1, np.zeros(6), 0.0
        for _ in range(3):
            u[0, 0] += 1
            total += flat[0]
            u = u * 2
            flat = u.ravel()
        return total

    def within_an_expression(g):
        return g.ravel() + np.add(g, 1, out=g)[0, 0]

    def in_an_outer_loop(g):
        flat, total = np.zeros(6), 0.0
        for _ in range(3):
            g[0, 0] += 1
            for _ in range(2):
                total += flat[0]
                flat = g.ravel()
        return total

    later = behind_its_back, in_the_next_iteration, to_its_successor, within_an_expression
    for function in (through_the_copy, *later, in_an_outer_loop):
        with pytest.raises(lw.SourceError, match="may or may not"):
            translation(function, np.zeros((2, 3)), specialised=True)


def test_every_argument_needs_a_type():
    def f(a: lw.f64[:], b):
        a[0] = b

    with pytest.raises(lw.SourceError, match=r"annotate `b` .* or use lw\.jit"):
        lw.kernel(f)


def test_a_function_without_source_is_refused():
    names = {}
    exec("def f(): pass", names)
    with pytest.raises(lw.SourceError, match="the source of `f` is not available"):
        lw.kernel(names["f"])


def test_a_file_that_has_changed_since_the_import_is_not_believed(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text(HEADER + SIGNATURE + "    a[0] = a[1] + 1\n")
    function = module_of(path).f
    path.write_text(HEADER + SIGNATURE + "    a[0] = a[1] -  1\n")
    with pytest.raises(lw.SourceError, match="the file has changed"):
        lw.kernel(function)


def test_line_ends_tabs_and_a_byte_order_mark_change_nothing(tmp_path):
    text = HEADER + SIGNATURE + "\tfor i in range(k):  # größer\n\t\ta[i] += 1\n"
    listings = []
    for name, content in (
        ("clean", text.expandtabs(4)),
        ("odd one", "\ufeff" + text.replace("\n", "\r\n")),
    ):
        (path := tmp_path / f"{name}.py").write_bytes(content.encode())
        listings.append(str(lw.Schedule(lw.kernel(module_of(path).f))))
    assert listings[0] == listings[1]
