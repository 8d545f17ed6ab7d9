"""Real jobs under mpiexec."""

import re
import signal
from pathlib import Path

import everywhere
import psutil
import pytest
import runs
import scripts

import hpcarrays as ha

pytestmark = pytest.mark.slow

SUITE = Path(__file__).parents[1] / "runtime" / "test_transports.py"


def test_the_transport_suite(tmp_path):
    source = """
        import sys, pytest, hpcarrays as ha
        with ha.connect():
            sys.exit(pytest.main(["-q", "-m", "", "-p", "no:cacheprovider", *sys.argv[1:]]))
    """
    output = scripts.run(tmp_path, source, SUITE, f"--basetemp={tmp_path / 'tmp'}", ranks=3)
    assert re.search(r"^\d\d passed(, \d+ warnings?)? in", output, re.MULTILINE), output
    # Runs fail in it. What they leave under way must be received, or MPI may hang as it ends.
    assert "pending" not in output


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_every_rank_works_and_one_runs_the_script(tmp_path, ranks):
    source = """
        import sys, dask, doors, psutil, runs, hpcarrays as ha
        sys.stdout.write("before\\n")
        with ha.connect() as client:
            print("workers", ha.run_blocks(lambda b, u: int(b.all_reduce(1)), runs.U))
            ports = {c.laddr.port: c.laddr.ip for c in psutil.net_connections() if not c.raddr}
            print("dashboard on", ports[client.scheduler_info()["services"]["dashboard"]])
            for name in ("auto", "dask"):
                with dask.config.set({"hpcarrays.transport": name}):
                    print("over", ha.run_blocks(lambda b, u: b._context.link.name, runs.U))
            print("quiet until here")
            print("shut", doors.assert_shut(client))
        try:
            ha.connect()
        except ha.HpcArraysError as error:
            print(error)
    """
    output = scripts.run(tmp_path, source, ranks=ranks)
    assert output.count("before") == ranks
    for words in (f"workers {ranks}", "over mpi", "over dask", "on 127.0.0.1", "works once"):
        assert output.count(words) == 1, output
    assert f"shut {ranks + 1, ranks + 1}" in output
    assert re.search(r"Dashboard: http://127.0.0.1:\d+/[0-9a-f]{32}/hpcarrays ", output)
    assert output.partition("quiet")[0].count("\n") == ranks + 5, output
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("with ha.connect():\n    raise KeyError('mine')", "KeyError: 'mine'"),
        ("ha.connect()\nraise KeyError('mine')", "KeyError: 'mine'"),
        ("import sys\nwith ha.connect():\n    sys.exit('mine')", "mine"),
        ("ha.connect(workers=5)", "started 2 ranks"),
    ],
)
def test_a_script_that_fails_ends_the_job(tmp_path, source, words):
    assert words in scripts.run(tmp_path, f"import hpcarrays as ha\n{source}", ranks=2, ok=False)


@pytest.mark.parametrize("first", ["os", "os, mpi4py.MPI"])
def test_a_rank_that_fails_before_connect_ends_the_job(tmp_path, first):
    source = f"""
        import {first}, hpcarrays as ha
        assert os.environ["PMI_RANK"] == "0"
        ha.connect()
    """
    env = {"DASK_HPCARRAYS__START_TIMEOUT": "2s"}
    assert re.search("every.rank", scripts.run(tmp_path, source, ranks=2, ok=False, env=env))


def test_a_rank_that_cannot_take_its_gpu_ends_the_job_with_the_cause(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError")
    source = """
        import hpcarrays as ha, hpcarrays.cluster.gpus as gpus
        gpus._has_cuda_started = lambda: True
        ha.connect()
    """
    output = scripts.run(tmp_path, source, ranks=2, ok=False, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert "Error: This rank has called CUDA already" in output
    assert "Traceback" not in output


LONG = """
    import os, sys, runs, hpcarrays as ha
    with ha.connect() as client:
        print("pids", *client.run(os.getpid).values(), "rank 0 is", os.getpid())
        sim = runs.simulation(checkpoint=ha.Checkpoint("c", every=int(sys.argv[1]) or None))
        print("from", sim.step)
        result = sim.run_to(sim.step + int(sys.argv[2]))
        runs.assert_at(result, sim.step)
"""


def ranks_of(script):
    *pids, first = map(int, re.findall(r"\d{2,}", re.search("pids.*", script.output)[0]))
    return [psutil.Process(pid) for pid in sorted(pids, key=lambda pid: pid != first)]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_job_and_another_job_goes_on(tmp_path, victim):
    with scripts.Script(tmp_path, LONG, 200, 10**12, ranks=2) as script:
        script.until(lambda: runs.saved_step(tmp_path / "c"))
        ranks_of(script)[victim].kill()
        assert script.end(30)
        scripts.wait_until(lambda: not script.family(), 30)
    step = runs.saved_step(tmp_path / "c")
    assert f"from {step}\n" in scripts.run(tmp_path, LONG, 200, 50, ranks=3 - victim * 2)


@pytest.mark.parametrize(
    ("number", "ranks"), [(signal.SIGTERM, [0, 1]), (signal.SIGUSR1, [0, 1]), (signal.SIGTERM, [1])]
)
def test_a_signal_writes_a_checkpoint_and_stops(tmp_path, number, ranks):
    source = LONG.replace("sim = runs.simulation(", "sim = runs.simulation(snapshots=SEEN, ")
    source = source.replace("    with", "    SEEN = ha.Snapshots('s', 10**12)\n    with")
    with scripts.Script(tmp_path, source, 0, 10**12, ranks=2) as script:
        script.until((tmp_path / "s" / "u" / "0.0.0").exists)
        for rank in ranks:
            ranks_of(script)[rank].send_signal(number)
        assert script.end(60)
    step = runs.saved_step(tmp_path / "c")
    assert f"{number.name} stopped the run" in script.output
    assert f"at step {step:,}" in script.output
    assert step
    runs.assert_at(runs.simulation(checkpoint=ha.Checkpoint(tmp_path / "c")).run_to(step), step)


def test_the_solvers_after_dask_mpi_initialize(tmp_path):
    source = """
        import dask_mpi, everywhere, runs, hpcarrays as ha
        options = {"interface": "lo", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        if dask_mpi.initialize(exit=False, **options):
            client = ha.connect(workers=2)
            print("over", ha.run_blocks(lambda b, u: b._context.link.name, runs.U))
            everywhere.save()
            client.shutdown()
    """
    assert "over mpi" in scripts.run(tmp_path, source, ranks=4)
    everywhere.assert_as_here(tmp_path)


def test_the_solvers_on_the_dask_mpi_command(tmp_path):
    source = """
        import subprocess, sys, everywhere, scripts, hpcarrays as ha
        if __name__ == "__main__":
            words = [scripts.MPIEXEC, "-n", "3", scripts.MPIEXEC.with_name("dask-mpi")]
            words += ["--scheduler-file", "s.json", "--interface", "lo"]
            words += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            with subprocess.Popen(words):
                client = ha.connect("s.json", workers=2)
                everywhere.save()
                client.shutdown()
    """
    scripts.run(tmp_path, source, alone=True)
    everywhere.assert_as_here(tmp_path)
