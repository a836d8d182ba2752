"""Every kind of input, as a schema and pieces that yield Arrow batches."""
