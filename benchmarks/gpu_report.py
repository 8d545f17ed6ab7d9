"""Run every GPU test and benchmark within ten minutes, and write a report.

python benchmarks/gpu_report.py [REPORT.md]

It runs from a checkout, with nothing of this package installed. A part that lacks something is
skipped by name.
"""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rsf", "--tb=short", "-p", "no:cacheprovider"]
ON_CUDA = [
    *(
        f"tests/gpu/test_{name}.py"
        for name in ("kernels", "cupy", "resident", "sharing", "traces", "waves")
    ),
    "tests/backends/test_schemes.py",
    "tests/backends/test_transfers.py",
    *["tests/solvers/poisson/test_against_direct.py"] * bool(importlib.util.find_spec("xarray")),
    "-m",
    "",
    "-k",
]
CHECKED = "cuda and (launch_shape or high_order or staging or cupy_in or cube or totals)"
OPTIONAL = ("pytest", "cuda", "dask_cuda", "xarray", "zarr")
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]

# Title, what it needs, the most seconds that it may take, and the command.
PARTS = [
    (
        "Machine",
        [],
        40,
        [sys.executable, "-c", "from hpcarrays.cli.doctor import doctor; doctor()"],
    ),
    ("Tests", ["GPU", "pytest"], 230, [*PYTEST, *ON_CUDA, "cuda"]),
    ("Benchmarks", ["GPU"], 150, [sys.executable, "benchmarks/gpu.py"]),
    (
        "Solver kernels in NVRTC",
        ["pytest", "cuda"],
        40,
        [*PYTEST, "tests/gpu/test_nvrtc.py", "-k", "wave or poisson or points"],
    ),
    (
        "Resident runs over NCCL",
        ["second GPU", "pytest", "dask_cuda", "xarray", "zarr"],
        120,
        [*PYTEST, "tests/resident/test_transports.py", "-m", "", "-k", "nccl"],
    ),
    *(
        (
            f"Sanitizer: {tool}",
            ["GPU", "pytest", SANITIZER[0]],
            120,
            [*SANITIZER, tool, *PYTEST, *ON_CUDA, CHECKED],
        )
        for tool in ("memcheck", "racecheck")
    ),
]


def importable(folder):
    """Lay the checkout out as it is when installed, with solvers inside the package."""
    (package := folder / "hpcarrays").mkdir()
    for path in [*(ROOT / "hpcarrays").iterdir(), ROOT / "solvers"]:
        (package / path.name).symlink_to(path)
    paths = [str(folder), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONSAFEPATH": "1"}


def run(command, environment, seconds):
    if command[1].startswith("benchmarks"):
        environment = environment | {"PYTHONSAFEPATH": ""}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, start_new_session=True, **options
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return "out of time", process.communicate()[0]
    return "failed" if process.returncode else "passed", output


def has_gpu(number, environment):
    probe = [sys.executable, "-c", f"import cupy; cupy.cuda.Device({number}).synchronize()"]
    return run(probe, environment, 30)[0] == "passed"


def main(path):
    deadline, sections, states = time.monotonic() + SECONDS, ["# GPU report"], []
    with tempfile.TemporaryDirectory() as folder:
        environment = importable(Path(folder))
        present = {
            "GPU": has_gpu(0, environment),
            "second GPU": has_gpu(1, environment),
            **{n: importlib.util.find_spec(n) for n in OPTIONAL},
            SANITIZER[0]: shutil.which(SANITIZER[0]),
        }
        for title, needs, seconds, command in PARTS:
            start, output = time.monotonic(), ""
            if missing := [need for need in needs if not present[need]]:
                state = f"skipped: no {' and no '.join(missing)}".replace("GPU", "GPU through CuPy")
            else:
                state, output = run(command, environment, max(min(seconds, deadline - start), 1))
            states.append(state)
            heading = f"## {title}: {state} ({time.monotonic() - start:.0f} s)"
            sections.append(
                f"{heading}\n\n```\n{output.strip()[-6000:]}\n```" if output else heading
            )
            print(sections[-1], end="\n\n", flush=True)
            Path(path).write_text("\n\n".join(sections) + "\n")
    return int(bool({"failed", "out of time"} & set(states)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:] or ["gpu-report.md"]))
