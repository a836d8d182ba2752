"""A block of rows, and the only code that touches X."""
