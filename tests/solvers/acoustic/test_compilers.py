"""The stage kernels have other code for clang, and for processors without AVX-512."""

import os
import shlex
import sys

import pytest
import scripts

pytestmark = pytest.mark.slow

SCRIPT = """
    import numpy as np, poisson_cases, waves
    vp = waves.rough((9, 11, 37))
    shot = waves.scattered(vp)
    for dtype in ("float32", "float64"):
        settings = {"absorb": 4, "free_surface": True, "dtype": dtype}
        found, wanted = (waves.traces(vp, shot, backend=b, **settings) for b in ("cpu", "numpy"))
        scale = 100 * np.finfo(dtype).eps * abs(wanted).max()
        np.testing.assert_allclose(found, wanted, rtol=0, atol=scale)
        split = waves.traces(vp, shot, chunks={"x": 13}, backend="cpu", **settings)
        np.testing.assert_array_equal(split, found)

    case = poisson_cases.random_case(0, (35, 70), ["DN", "periodic"], False, False, False)
    result = case.solve(backend="cpu")
    case.check(result)
    assert result.attrs["iterations"] == case.solve(backend="numpy").attrs["iterations"]
"""


def check(folder, *compiler):
    env = {"CC": shlex.join(map(str, compiler)), "HPCARRAYS_CACHE": str(folder / "kernels")}
    assert scripts.run(folder, SCRIPT, env=env) == ""
    assert list(folder.glob("kernels/*.so"))


def test_solvers_built_by_ziglang(tmp_path):
    pytest.importorskip("ziglang")
    check(tmp_path, sys.executable, "-m", "ziglang", "cc")


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("flag", ["-mno-avx512f", "-march=x86-64"])
def test_solvers_on_narrower_vectors(tmp_path, flag):
    (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\nexec cc "$@" {flag}\n')
    wrapper.chmod(0o700)
    check(tmp_path, wrapper)
