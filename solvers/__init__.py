"""Ready solvers, written in the stencil language."""
