"""The geometry of grids: boxes, boundary rules and partitions, as pure values."""
