"""Finding the data files that a path means, on a disk or a store, for Parquet and CSV alike."""
