"""An immutable picture of a cluster at one moment."""
