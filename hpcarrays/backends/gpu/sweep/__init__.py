"""The sweep strategy on a device: one stencil, several steps to a launch."""
