"""Sources, schemas, encoding, resampling and the pass: all Dask, Arrow and pandas work."""
