"""The immutable model: its file, its summary and tests, its predictions and its SQL."""
