"""Summaries of blocks. Each has `merge`."""
