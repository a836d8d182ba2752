"""Passes that the fits to all folds but one, of all the candidates, make together."""
