"""Results as Markdown and as JSON."""

import json
import os
import re
import statistics
import subprocess
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from threadpoolctl import threadpool_info

from benchmarks.shapes import KINDS
from benchmarks.slowdowns import LEAST_RATIO
from loopwright.ir.errors import bindings

COMPILERS = ("gcc", "polly", "pluto")


def machine():
    """What the figures depend on."""
    cpu = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    packages = {each.name.lower(): each.version for each in metadata.distributions()}
    kernels = {e["architecture"] for e in threadpool_info() if e["internal_api"] == "openblas"}
    return {
        "cpu": ", ".join(
            f"{k} {cpu[k]}" for k in ("model name", "cpu family", "model") if k in cpu
        ),
        "threads": os.environ.get("OMP_NUM_THREADS") or str(len(os.sched_getaffinity(0))),
        "gcc": subprocess.getoutput("gcc -dumpfullversion"),
        "openblas kernel": ", ".join(sorted(kernels)) or "none",
        **{name: packages[name] for name in ("loopwright", "numpy", "numba") if name in packages},
    }


def as_json(results):
    report = {"version": 1, "machine": machine(), "results": [asdict(each) for each in results]}
    return json.dumps(report, indent=1) + "\n"


def columns_of(results):
    """The peers, then Loopwright's modes."""
    found = dict.fromkeys(entry.column for result in results for entry in result.entries)
    return sorted(found, key=is_ours)


def is_ours(column):
    return column.startswith("loopwright")


def speedups(results, column, over):
    """For each kernel where both have a time, that of the best of `over` by that of `column`."""
    pairs = {result.kernel: (result.best(*over), result.best(column)) for result in results}
    return {kernel: slow / fast for kernel, (slow, fast) in pairs.items() if slow and fast}


def cores(found, counts):
    """`found` has for each kernel a `Scaling` for each of `counts`, the fewest first."""
    rows = [
        [
            name,
            *(f"{own[n].speed_up(n):.1f}" for n in counts),
            own[counts[0]].limit(counts[0]) or "",
        ]
        for name, own in found.items()
    ]
    means = (statistics.geometric_mean(e[n].speed_up(n) for e in found.values()) for n in counts)
    rows.append(["**geometric mean**", *(f"**{each:.1f}**" for each in means), ""])
    header = ["kernel", *(f"{n} cores" for n in counts), f"on {counts[0]} cores"]
    caveat = "Speed-ups over the same code on one thread, by a model that ignores memory."
    return _document((), caveat, _table(header, rows))


def shapes(found, most=30):
    """The first rows of measurements that are sorted, and a summary of all."""
    rows = [
        [
            f"{each.kernel}, {each.kind}: {bindings(each.sizes)}",
            f"wrong: {each.fault}" if each.fault else each.version,
            f"{each.seconds['plain'] * 1e6:.2f}",
            *(f"{each.ratio_from(caller):.2f}" for caller in ("c", "python")),
        ]
        for each in found[:most]
    ]
    ratios = {kind: [] for kind in (*KINDS, "all")}
    for each in found:
        ratios[each.kind].append(each.ratio)
        ratios["all"].append(each.ratio)
    summary = [
        [
            kind,
            str(len(own)),
            str(sum(ratio < LEAST_RATIO for ratio in own)),
            *(f"{measure(own):.2f}" for measure in (min, statistics.geometric_mean)),
        ]
        for kind, own in ratios.items()
        if own
    ]
    return _document(
        (),
        _table(["call", "runs", "plain C, µs", "from C", "from Python"], rows),
        _table(["shapes", "calls", f"below {LEAST_RATIO}", "worst", "geometric mean"], summary),
    )


def costs(found):
    rows = [[each.title, f"{each.measured:.0f}", f"{each.modelled:.0f}"] for each in found]
    return _document((), _table(["cycles", "measured", "in the model"], rows))


def suite(results):
    columns = [column for column in columns_of(results) if column != "gcc"]
    ours = list(filter(is_ours, columns))
    gains = {column: speedups(results, column, ["gcc"]) for column in columns}
    rows = [
        [
            result.kernel,
            _cell(result, "gcc", result.best("gcc"), ".3f"),
            *(_cell(result, c, gains[c].get(result.kernel), ".2f") for c in columns),
        ]
        for result in results
    ]
    rows.append(["**geometric mean**", "", *(_mean(gains[c], len(results)) for c in columns)])
    rivals = {
        "the best of gcc, Polly and Pluto": COMPILERS,
        **{column: [column] for column in columns_of(results) if not is_ours(column)},
    }
    versus = [
        [title, *(_mean(speedups(results, column, over), len(results)) for column in ours)]
        for title, over in rivals.items()
    ]
    return _document(
        results,
        "Speed-up over gcc. A mean over fewer than all kernels has their number in brackets.",
        _table(["Kernel", "gcc, s", *columns], rows),
        _table(["Geometric mean of the speed-up over", *ours], versus),
        _table(["Median and worst", *ours], _costs(results, ours)),
    )


def sweep(results):
    ours = list(filter(is_ours, columns_of(results)))
    rows = []
    for result in results:
        peer = gigaflops(result, "numpy")
        rows.append([result.kernel, str(result.size), _cell(result, "numpy", peer, ".1f")])
        for column in ours:
            own = gigaflops(result, column)
            share = f" ({own / peer:.0%})" if own and peer else ""
            rows[-1].append(_cell(result, column, own, ".1f") + share)
    title = "GFLOP/s of a product of n by n matrices, and the share of NumPy's with OpenBLAS."
    return _document(results, title, _table(["Kernel", "n", "numpy", *ours], rows))


def gigaflops(result, column):
    seconds = result.best(column)
    return seconds and 2 * result.size**3 / seconds / 1e9


def _cell(result, column, value, form):
    if value is not None:
        return format(value, form)
    statuses = {entry.status for entry in result.entries if entry.column == column}
    return ", ".join(sorted(statuses - {"ok"}))


def _mean(gains, kernels):
    if not gains:
        return ""
    count = "" if len(gains) == kernels else f" ({len(gains)})"
    return f"**{statistics.geometric_mean(gains.values()):.2f}**{count}"


def _costs(results, columns):
    titles = {
        "optimise_seconds": "optimising and emitting, s",
        "peak_megabytes": "peak memory, MB",
        "compile_seconds": "the C compiler, s",
    }
    for fact, title in titles.items():
        row = [title]
        for column in columns:
            costs = {
                result.kernel: entry.facts[fact]
                for result in results
                for entry in result.entries
                if entry.column == column and fact in entry.facts
            }
            worst = max(costs, key=costs.get, default=None)
            median = worst and statistics.median(costs.values())
            row.append(f"{median:.1f}, {costs[worst]:.1f} ({worst})" if worst else "")
        yield row


def _notes(results):
    kernels = {}
    for result in results:
        for entry in result.entries:
            if entry.status != "ok":
                note = f"{entry.status}, {entry.detail.splitlines()[0][:200]}"
            elif entry.facts.get("modelled") is False:
                note = "found no region to optimise"
            else:
                continue
            kernels.setdefault(f"{entry.contestant}: {note}", []).append(result.kernel)
    return "\n".join(
        f"- {note} ({'all kernels' if len(names) == len(results) > 1 else ', '.join(names)})"
        for note, names in kernels.items()
    )


def _document(results, *parts):
    setting = "; ".join(f"{key}: {value}" for key, value in machine().items())
    return "\n\n".join(filter(None, (*parts, _notes(results), setting))) + "\n"


def _table(header, rows):
    rows = [header, *rows]
    first, *widths = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(
        f"| {' | '.join([row[0].ljust(first), *map(str.rjust, row[1:], widths)])} |" for row in rows
    )
