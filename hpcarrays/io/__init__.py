"""Reading and writing files, and carrying xarray's labels from inputs to results."""
