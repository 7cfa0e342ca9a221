"""New loops get as many threads as the user's OpenMP clauses gave the old ones."""

from loopwright.ir.region import Region, Team


def in_users_team(region: Region, prefix: str, attempt: list[str]) -> list[str]:
    """`attempt` with that many threads. `ok` is cleared if the user's loops do not agree."""
    ok, usual, size = (f"{prefix}{name}" for name in ("ok", "usual", "asked"))
    before = ["#ifndef _OPENMP", f"{ok} = 0;", "#endif"] * region.needs_openmp
    if all(team == Team() for team in region.teams):
        return [*before, *attempt]
    first, *others = (_size(team, usual) for team in region.teams)
    tests = [ok, f"{size} > 0", *(f"{size} == ({other})" for other in others)]
    return [
        *before,
        "#ifdef _OPENMP",
        "extern int omp_get_max_threads(void);",
        "extern void omp_set_num_threads(int);",
        f"const int {usual} = omp_get_max_threads(), {size} = {first};",
        f"{ok} = {' && '.join(tests)};",
        f"if ({ok}) omp_set_num_threads({size});",
        "#endif",
        *attempt,
        "#ifdef _OPENMP",
        f"omp_set_num_threads({usual});",
        "#endif",
    ]


def _size(team: Team, usual: str) -> str:
    threads = usual if team.threads is None else f"(int)({team.threads})"
    return threads if team.test is None else f"({team.test}) ? {threads} : 1"
