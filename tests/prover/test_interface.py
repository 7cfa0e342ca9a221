"""`loopwright prove` and `lw.prove`."""

import json
import pickle

import pytest
from typer.testing import CliRunner

import loopwright as lw
from loopwright.cli import app
from tests.prover.corpus import replays

HEAD = "double f(int n, int m, double y[restrict n], double A[restrict n][m])\n"
ROWS = """{
    double total = 0;
    for (int j = 0; j < m; j++)
        for (int i = 0; i < n; i++)
            y[i] += A[i][j];
    for (int i = n - 1; i >= 0; i--)
        total += y[i];
    return total;
}
"""


@lw.kernel
def row_sums(y: lw.f64[:], A: lw.f64[:, :]):
    total = 0.0
    for i in range(len(y)):
        for j in range(A.shape[1]):
            y[i] += A[i, j]
    for i in range(len(y) - 1, -1, -1):
        total += y[i]
    return total


@lw.kernel
def row_sums_upwards(out: lw.f64[:], rows: lw.f64[:, :]):
    total = 0.0
    for i in range(len(out)):
        own = out[i]
        for j in range(rows.shape[1]):
            own += rows[i, j]
        out[i] = own
        total += own
    return total


@pytest.fixture
def prove(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.c").write_text(HEAD + ROWS)

    def run(text, *options):
        (tmp_path / "b.c").write_text(text)
        return CliRunner().invoke(app, ["prove", "a.c", "b.c", *options])

    return run


def test_a_difference_as_json_with_its_program_and_its_page(prove, tmp_path):
    text = f"/* <script> */\n{HEAD}{ROWS.replace('j < m;', 'j < m && j < 700;')}"
    done = prove(text, "--json", "--report", "page.html")
    answer = json.loads(done.stdout)
    assert (done.exit_code, answer["version"], answer["verdict"]) == (1, 1, "differs")
    witness = answer["witness"]
    assert (witness["params"], witness["array"], witness["index"]) == ({"n": 1, "m": 701}, "y", [0])
    assert [witness[each]["place"]["line"] for each in ("source", "sink")] == [6, 7]
    assert replays((tmp_path / answer["program"]).read_text(), tmp_path)
    page = (tmp_path / "page.html").read_text()
    assert "m = 701" in page and "&lt;script&gt;" in page and "<script>" not in page


def test_a_file_of_the_users_is_not_replaced_by_a_witness(prove, tmp_path):
    (tmp_path / "b.witness.c").write_text("mine")
    done = prove(HEAD + ROWS.replace("+= A", "-= A"))
    assert (done.exit_code, (tmp_path / "b.witness.c").read_text()) == (1, "mine")
    assert prove(HEAD + ROWS, "--witness", "a.c").exit_code == 2


def test_what_cannot_be_read_is_still_tested_at_its_constants(prove):
    jumping = HEAD + ROWS.replace("return total;", "goto end;\nend: return total;")
    done = prove(jumping)
    assert done.exit_code == 3
    assert "b.c:9" in done.stdout and "`goto`" in done.stdout and "test calls" in done.stdout
    done = prove(jumping.replace("return total", "return m > 300 ? 0 : total"))
    assert done.exit_code == 1 and "m = 301" in done.stdout


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (HEAD + "{ return nothing; }", "b.c:2:10"),
        ("double f(int n) { return 0; }", "1 parameters"),
        (HEAD.replace("double y", "float y") + ROWS, "another type"),
        (HEAD + ROWS + "void g(void) {}", "one of f, g"),
    ],
)
def test_bad_input(prove, text, said):
    done = prove(text)
    assert done.exit_code == 2 and said in done.stderr


@pytest.mark.parametrize(
    "above",
    [
        '#pragma GCC optimize("Ofast")\n',
        '__attribute__((optimize("fast-math")))\n',
        "#pragma STDC FP_CONTRACT ON\n",
    ],
)
def test_leave_for_the_compiler_to_round_otherwise_is_not_passed_over(prove, above):
    assert prove(above + HEAD + ROWS).exit_code in (1, 3)


def test_a_python_kernel_is_the_original_of_c(tmp_path):
    (path := tmp_path / "rows.c").write_text(HEAD + ROWS)
    proof = lw.prove(row_sums, lw.from_c(path, function="f"))
    assert str(proof).startswith("equal:") and "`A` is n by m" in proof.assumptions[-1]
    path.write_text(HEAD + ROWS.replace("i >= 0", "i > 0"))
    with pytest.raises(lw.IllegalSchedule) as refusal:
        lw.prove(row_sums, lw.from_c(path, function="f"))
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (error.witness.array, error.witness.params) == ("the result", {"n": 1, "m": 0})
    assert replays(error.program, tmp_path)


def test_two_python_kernels():
    assert lw.prove(row_sums, row_sums_upwards, fp="fast").fp == "fast"
    with pytest.raises(lw.IllegalSchedule, match="the result is"):
        lw.prove(row_sums, row_sums_upwards)
