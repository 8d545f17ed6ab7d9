"""Ready solvers with their commands, built on the public names and `hpcarrays.extension`."""
