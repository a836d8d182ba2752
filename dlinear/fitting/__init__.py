"""Which passes a fit makes, and how their summaries become a model."""
