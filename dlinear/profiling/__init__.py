"""What each column of a table is, and what it says of a target, before any model is fitted."""
