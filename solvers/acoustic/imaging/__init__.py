"""Images and gradients from recorded gathers, by the adjoint-state method."""
