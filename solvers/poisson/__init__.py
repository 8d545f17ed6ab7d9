"""Poisson's equation, −∇·(k∇u) = f, by conjugate gradients with multigrid."""

from .boundaries import Dirichlet, Neumann
from .solver import ConvergenceError, Solver, solve

__all__ = ["ConvergenceError", "Dirichlet", "Neumann", "Solver", "solve"]
