"""Splits and resampling."""
