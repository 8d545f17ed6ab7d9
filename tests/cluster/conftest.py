"""Fixtures that give tests a real Slurm."""

import pytest
import slurms


@pytest.fixture(scope="session")
def two_nodes(tmp_path_factory):
    with slurms.started(tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def slurm(two_nodes, tmp_path):
    """A real Slurm, whose commands run in `tmp_path`."""
    yield (here := two_nodes._replace(folder=tmp_path))
    for job in here.run("squeue", "-h", "-o", "%i").split():
        here.run("scancel", job)
