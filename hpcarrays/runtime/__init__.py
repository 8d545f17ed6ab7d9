"""Resident runs: blocks stay on their workers, and talk to each other directly."""
