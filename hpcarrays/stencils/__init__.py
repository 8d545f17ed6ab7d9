"""What to compute: stencils, their expressions and their types."""
