"""Where a Cluster comes from: an API server, saved dumps or the demo."""
