"""CSV files, which are converted to Parquet before they are read."""
