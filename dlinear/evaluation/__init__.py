"""How a model does on some data: the pass, its metrics and plots, and the report."""
