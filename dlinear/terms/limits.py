"""The stated limits. Past them a fit is refused before it can exhaust memory."""

MAX_NUMERIC_COLUMNS = 10_000
MAX_LEVELS = 500_000  # in one column
MAX_CLASSES = 100
MAX_DEGREE = 20  # of a polynomial or a spline
MAX_KNOTS = 200
# Columns of codes that a formula's interactions add. Each two such columns have a table of sums.
MAX_INTERACTIONS = 500
