"""The immutable model and its file; summary, evaluation, plots and report."""
