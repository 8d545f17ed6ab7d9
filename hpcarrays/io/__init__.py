"""Files and xarray labels, in and out."""
