"""The wave equation on a grid: the medium, wavelets, schemes, and the time axis of traces."""
