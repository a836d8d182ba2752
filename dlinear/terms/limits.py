"""The stated limits. Past them a fit is refused before it can exhaust memory."""

MAX_NUMERIC_COLUMNS = 10_000
MAX_LEVELS = 500_000  # in one column
MAX_CLASSES = 100
