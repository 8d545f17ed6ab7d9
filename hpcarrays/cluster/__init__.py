"""Starting or joining Dask workers, on one machine, under MPI or Slurm, and watching them."""
