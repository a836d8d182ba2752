"""What is particular to each kind of model, on top of the shared fitting path."""
