"""Predictions, intervals and explanations over a source.

This is the side of a model that runs on workers. They need not have pydantic, so nothing here
imports `Model`. The package above makes these objects from one.
"""
