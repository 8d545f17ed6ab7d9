"""Acoustic waves: from a velocity model to shot gathers."""
