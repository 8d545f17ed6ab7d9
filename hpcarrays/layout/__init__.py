"""Where data lives: boxes, boundaries, partitions and halo plans, all as pure values."""
