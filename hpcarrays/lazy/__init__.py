"""Lazy runs: the halo layer, and the functions that build Dask graphs with it."""
