"""Job files, their runner, submission to a cluster, and durable state."""
