"""Every case that has peers, into the table and the plot of docs/performance.md.

python benchmarks/compare.py [CASE ...]

Each case has a process of its own, in which the tools take turns and their answers are checked.
With names, the other rows stay if they are from this kind of processor. Deepwave is
installed apart, as it needs PyTorch, and `poisson.py` says how to add PETSc.
"""

import importlib
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from limits import Rates

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
REGION = re.compile(r"(?<=<!-- compare.py -->\n).*(?=<!-- end -->)", re.DOTALL)
PEERS = ("Devito", "pystencils", "Numba", "Dask", "Deepwave", "PETSc", "PyAMG")
COLUMNS = ("case", "seconds", "GCell/s", "limit, s", "of the limit", *PEERS)
CATALOG = ("2d4", "1d2", "1d4", "2d9", "2d9-wide", "2d5-asym", "3d27")
CASES = {
    **{name: ("stencils", "from_catalog", {"name": name}) for name in CATALOG},
    "chunks": ("stencils", "from_catalog", {"name": "2d4", "more": " in 4×4", "chunks": 2048}),
    "float64": ("stencils", "from_catalog", {"name": "2d4", "more": ", float64", "dtype": "f8"}),
    "fourth": ("stencils", "fourth", {}),
    "coefficient": ("stencils", "coefficient", {}),
    **{f"wave{order}": ("systems", "wave", {"order": order}) for order in (4, 8, 12)},
    "yee": ("systems", "maxwell", {}),
    "shot": ("waves", "shot", {}),
    "gradient": ("imaging", "peers", {}),
    "square": ("poisson", "compare", {"side": 1025, "ndim": 2}),
    "cube": ("poisson", "compare", {"side": 129, "ndim": 3}),
}


def measure(module, function, options):
    return getattr(importlib.import_module(module), function)(**options)


def cells_of(comparison, rates):
    title, seconds, demand, cells = comparison
    ours, (least, by) = seconds["hpcarrays"], rates.limit(demand)
    ratios = [seconds.get(peer, 0) / ours for peer in PEERS]
    return [
        title,
        f"{ours:.3g}",
        f"{cells / ours / 1e9:.1f}" * bool(cells),
        f"{least:.2g}, {by}",
        f"{least / ours:.0%}",
        *(f"{ratio:.{(ratio < 10) + (ratio < 100)}f}×" * bool(ratio) for ratio in ratios),
    ]


def processor():
    text = Path("/proc/cpuinfo").read_text()
    name, family, model = (
        re.search(rf"^{key}\s*: (.*)", text, re.MULTILINE)[1]
        for key in ("model name", "cpu family", "model")
    )
    return f"{name} (family {family}, model {model})"


def rows_on_page():
    lines = REGION.search(PAGE.read_text())[0].splitlines() or [""]
    table = [line for line in lines if line.startswith("|") and processor() in lines[0]]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table[2:]]


def write(rows, rates):
    caption = (
        f"On {processor()}, whose cores together did {rates.operations / 1e9:.0f} billion "
        f"operations on float32 a second, and copied at {rates.moved / 1e9:.0f} GB/s."
    )
    table = (f"| {' | '.join(row)} |\n" for row in (COLUMNS, ["---"] * len(COLUMNS), *rows))
    PAGE.write_text(REGION.sub(lambda _: f"{caption}\n\n{''.join(table)}\n", PAGE.read_text()))


def plot(rows):
    from matplotlib.figure import Figure

    figure = Figure((9, 1.2 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for column, (peer, marker) in enumerate(zip(PEERS, "osD^vPX", strict=True), -len(PEERS)):
        found = {place: float(row[column][:-1]) for place, row in enumerate(rows) if row[column]}
        axes.plot(list(found.values()), list(found), marker, label=peer, alpha=0.85)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="times as long as hpcarrays takes", ylim=(len(rows), -1))
    ticks = [1, 2, 3, 5, 10, 20, 50, 100, 200]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(rows)), [row[0].replace("`", "") for row in rows])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(PEERS), frameon=False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def main(names):
    if unknown := {*names} - CASES.keys():
        sys.exit(f"There is no case {min(unknown)}. Choose from {', '.join(CASES)}.")
    rates, rows = Rates.measure(), {row[0]: row for row in rows_on_page() if names}
    for name in names or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row = cells_of(process.submit(measure, *CASES[name]).result(), rates)
        print(*row, sep=" | ", flush=True)
        rows[row[0]] = row
        write(rows.values(), rates)
        plot(list(rows.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
