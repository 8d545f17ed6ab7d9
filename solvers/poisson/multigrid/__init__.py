"""The multigrid preconditioner: its levels on one block, and the V-cycle."""
