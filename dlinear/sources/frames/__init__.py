"""pandas and Dask DataFrames, on the way in and on the way out."""
