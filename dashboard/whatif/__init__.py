"""The what-if on a stored cluster, and saved requests for it."""
