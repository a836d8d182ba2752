"""Choosing alpha by cross-validation."""
