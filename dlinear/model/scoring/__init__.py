"""Predictions, intervals and explanations over a source."""
