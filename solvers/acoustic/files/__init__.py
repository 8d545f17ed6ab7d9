"""Velocity models and shot gathers in files."""
