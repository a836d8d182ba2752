"""Running tasks, here or on a cluster, and reaching storage."""
