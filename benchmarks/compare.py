"""Every case that has peers, into the tables and the plot of docs/performance.md.

python benchmarks/compare.py [CASE ...]

Each case has a process of its own, in which the tools take turns and their answers are checked.
Each kind of processor has a table, and the longest is plotted. With names, this one's other rows
stay. Deepwave is installed apart, as it needs PyTorch, and `poisson.py` says how to add PETSc.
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
TABLE = re.compile(r"^(On .*)\n\n((?:\|.*\n)+)", re.MULTILINE)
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


def tables_on_page():
    """The rows of each processor's table, by its caption."""
    tables = {}
    for caption, text in TABLE.findall(REGION.search(PAGE.read_text())[0]):
        lines = text.splitlines()[2:]
        tables[caption] = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    return tables


def caption_of(rates):
    return (
        f"On {processor()}, whose cores together did {rates.operations / 1e9:.0f} billion "
        f"operations on float32 a second, and copied at {rates.moved / 1e9:.0f} GB/s."
    )


def write(tables):
    text = ""
    for caption, rows in tables.items():
        lines = (f"| {' | '.join(row)} |\n" for row in (COLUMNS, ["---"] * len(COLUMNS), *rows))
        text += f"{caption}\n\n{''.join(lines)}\n"
    PAGE.write_text(REGION.sub(lambda _: text, PAGE.read_text()))
    plot(max(tables.values(), key=len))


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
    rates, tables = Rates.measure(), tables_on_page()
    earlier = [tables.pop(caption) for caption in list(tables) if processor() in caption]
    rows = {row[0]: row for table in earlier for row in table if names}
    for name in names or CASES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row = cells_of(process.submit(measure, *CASES[name]).result(), rates)
        print(*row, sep=" | ", flush=True)
        rows[row[0]] = row
        write(tables | {caption_of(rates): list(rows.values())})


if __name__ == "__main__":
    main(sys.argv[1:])
