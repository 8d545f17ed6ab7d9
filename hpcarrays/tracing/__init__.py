"""Traces: recording events, merging those of all workers, and summaries and files of them."""
