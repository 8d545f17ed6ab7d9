"""The `cpu` back end: generated C, vectorised for this processor and blocked in time."""
