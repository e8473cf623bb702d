"""What the scheduled jobs of each cluster call."""

from dashboard.history.models import Cluster


def attend_to(cluster: Cluster) -> None:
    """Send what is due. Safe to repeat."""
