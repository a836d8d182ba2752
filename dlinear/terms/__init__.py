"""How raw columns become the terms of a model."""
