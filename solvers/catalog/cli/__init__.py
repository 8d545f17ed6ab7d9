"""The work behind `hpcarrays stencil`, whose flags are declared in `command.py`."""
