"""Taking snapshots, storing them, and reading them back."""
