"""The solve on one block: conjugate gradients, refinement, and when to stop."""
