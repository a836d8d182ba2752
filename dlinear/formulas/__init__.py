"""Formulas: from their text, and one pass over what they learn from, to terms."""
