"""`hpcarrays doctor`: what this machine can run, and the fix for what it cannot."""

from hpcarrays.errors import HpcArraysError


def doctor() -> None:
    """Show compilers, back ends, devices, MPI and bandwidth, and how to get what is missing."""
    from hpcarrays.cli.checks import checks

    for title, check in checks():
        try:
            state, text = "ok", check()
        except (HpcArraysError, OSError, RuntimeError, MemoryError) as error:
            state, text = "missing", str(error)
        print(f"{title:<13}{state:<9}{text}", flush=True)
