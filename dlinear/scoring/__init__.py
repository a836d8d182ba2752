"""Predictions and metrics over a source."""
