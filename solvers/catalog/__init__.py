"""Ready stencils, by name."""

from .stencils import STENCILS

__all__ = ["STENCILS"]
