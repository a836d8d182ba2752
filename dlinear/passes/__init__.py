"""Passes over a source, each of which gives one summary."""
