"""The examples in the docs run."""

import re
from pathlib import Path

import pytest
import scripts
import waves

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/stencils.md",
        "docs/overlap.md",
        "docs/simulations.md",
        "docs/solvers.md",
        "docs/waves.md",
        "docs/imaging.md",
        "docs/parallel-for.md",
        "docs/poisson.md",
        "docs/tracing.md",
    ],
)
def test_examples_print_what_the_page_shows(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    examples = blocks(page, "python")
    assert examples
    exec("\n".join(examples), {"__name__": "example"})
    assert capsys.readouterr().out == "".join(blocks(page, "text"))


@pytest.mark.parametrize("ranks", [0, 2])
def test_the_cluster_script_prints_what_the_page_shows(tmp_path, ranks):
    (script,), (shown,) = (blocks("docs/clusters.md", kind) for kind in ("python", "text"))
    dashboard, output = scripts.run(tmp_path, script, ranks=ranks).split("\n", 1)
    assert (dashboard.partition(":")[0], output) == ("Dashboard", shown)


def test_the_wave_job_runs(command, tmp_path):
    (job,) = blocks("docs/waves.md", "toml")
    (tmp_path / "job.toml").write_text(job)
    waves.model((60, 100)).to_netcdf(tmp_path / "vp.nc")
    assert "4 × 100 receivers × 201 samples" in command("wave", "job.toml").stdout
    assert (tmp_path / "gathers.sgy").exists()
