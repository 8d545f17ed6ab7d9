"""Advancing one block by some steps, boundaries included. Nothing here knows Dask."""
