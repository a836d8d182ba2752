"""Row-by-row expressions, as formulas and `where` use them."""
