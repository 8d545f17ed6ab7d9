import os

import properties
import pytest


@pytest.mark.parametrize("seed", range(int(os.environ.get("HPCARRAYS_SEEDS", 24))))
def test_random_stencil(seed, monkeypatch):
    properties.check_random_stencil(seed, ["numpy", "cpu"], monkeypatch)
