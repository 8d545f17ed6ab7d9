"""How bytes go from one block to another."""
