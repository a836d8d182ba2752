"""Sums by group, for clusters and absorbed effects. A group is known by a 64-bit key."""
