"""The sweep strategy on a processor: one stencil, many steps, on rows that are held transposed."""
