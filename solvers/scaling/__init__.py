"""Scaling studies, and a model that carries them on to sizes that were not run."""
