"""Fits with absorbed effects, which have a value for each level but no terms."""
