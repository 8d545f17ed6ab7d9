"""The finite-volume form of the equation: axes, stencils, and each level's scheme."""
