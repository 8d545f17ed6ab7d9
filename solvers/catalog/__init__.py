"""Ready stencils, by name."""

from typing import TYPE_CHECKING

from hpcarrays.exports import on_first_use

if TYPE_CHECKING:
    from .stencils import STENCILS
else:
    __getattr__, __dir__ = on_first_use(__name__, {"stencils": ["STENCILS"]})

__all__ = ["STENCILS"]
