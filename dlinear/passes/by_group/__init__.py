"""Passes that all the groups of a table share, as in `fit_by`."""
