"""The work behind `hpcarrays poisson`, whose flags are declared in `command.py`."""
