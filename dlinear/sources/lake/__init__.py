"""Delta Lake and Iceberg tables. Their libraries list the files, which are read as Parquet."""
