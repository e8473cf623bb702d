"""What a Kubernetes cluster offers, holds and can still take. Plain Python: nothing here imports Django."""
