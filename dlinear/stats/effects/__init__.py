"""Sums by 64-bit id, for absorbed effects and for clusters."""
