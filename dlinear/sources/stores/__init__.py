"""Fetching ranges of files from an object store, many at a time and each only once."""
