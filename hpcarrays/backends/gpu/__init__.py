"""The `cuda` and `opencl` back ends: one kernel structure and one host side, in two dialects."""
