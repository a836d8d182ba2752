"""The stated limits. Past them a fit is refused before it can exhaust memory."""

MAX_NUMERIC_COLUMNS = 10_000
MAX_LEVELS = 500_000  # in one column
MAX_CLASSES = 100
MAX_DEGREE = 20  # of a polynomial or a spline
MAX_KNOTS = 200
# Columns of codes that a formula's interactions add. Each two such columns have a table of sums.
MAX_INTERACTIONS = 500
MAX_GROUPS = 10_000

# The limits on products of those sizes. A cell is one float64, as `Cost` counts them.
MAX_LEVEL_COEFFICIENTS = 5_000_000  # the levels of all factors, times the classes if over two
MAX_SLOPE_CELLS = 16_000_000  # the sums by level that relate each level's slopes to each other
MAX_FOLD_CELLS = 2**23  # the Gram matrices of more than the usual folds
MAX_GROUP_CELLS = 150_000_000  # the surveys and the models of all groups
