"""The work behind `hpcarrays wave` and `migrate`, whose flags are declared in `command.py`."""
