"""The model against sums by hand. `benchmarks/model.py` holds it to real runs."""

import csv

import pytest
from hpcarrays.solvers.scaling.model import Machine, Model

from hpcarrays.grid.partition import Partition

STAR = ((1, 1), (1, 1))
ROWS = Partition(((100,) * 3, (1000,)))


def model(latency, bandwidth=1e30, periodic=False, reach=STAR):
    return Model(Machine(1e6, latency, bandwidth), reach, 4, periodic)


def test_one_block_exchanges_nothing():
    assert model(9).seconds(Partition.whole((100, 1000)), 10, 4) == pytest.approx(1)


def test_the_interior_hides_the_link_until_it_is_the_shorter():
    assert model(0.09).seconds(ROWS, 1, 1) == pytest.approx(0.1)
    assert model(0.2).seconds(ROWS, 1, 1) == pytest.approx(0.002 + 0.2)
    assert model(0.2, 8000).seconds(ROWS, 1, 1) == pytest.approx(0.002 + 0.2 + 1)


def test_deep_halos_are_computed_twice():
    """Two borders of 2 rows and then 4, and an interior of 96 and then 98."""
    assert model(0).seconds(ROWS, 2, 2) == pytest.approx((2 * (2 + 4) + 96 + 98) / 1000)


def test_only_sides_with_a_neighbour_count():
    halves = Partition(((100, 100), (1000,)))
    assert model(0, 4000).seconds(halves, 1, 1) == pytest.approx(1.001)
    assert model(0, 4000, periodic=True).seconds(halves, 1, 1) == pytest.approx(2.002)
    assert model(0, 4000, reach=((2, 0), (2, 0))).seconds(ROWS, 1, 1) == pytest.approx(2.002)


def test_a_slower_link_gets_deeper_halos():
    assert [model(latency).best(ROWS, 96)[1] for latency in (0, 0.3, 9)] == [1, 4, 32]


def test_the_command_labels_its_figures(command, tmp_path):
    done = command("predict", "3d27", "--latency", "20 µs", "-o", "m.csv", "--plot", "m.svg")
    assert done.stdout.startswith("A model, not a measurement")
    for text in ("32 GCell/s (published", "20 µs (given)", "GB/s (assumed)", "2,048"):
        assert text in done.stdout
    assert "A model, not a measurement" in (tmp_path / "m.svg").read_text()
    with (tmp_path / "m.csv").open() as file:
        rows = {(row["mode"], row["workers"]): row for row in csv.DictReader(file)}
    assert float(rows["strong", "1"]["model_seconds"]) == pytest.approx(26.8)
    assert rows["weak", "32"]["published_celerity_seconds"] == "106.0"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["heat", "--shape", 100], "--rate"),
        (["--bandwidth", "100Gb/s"], "12GB/s"),
        (["--latency", "20"], "20us"),
        (["poisson"], "no catalog stencil"),
    ],
)
def test_refusals(command, words, message):
    assert message in command("predict", *words, ok=False).stderr
