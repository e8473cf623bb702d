from dashboard.history.models.clusters import Blob, Cluster, Snapshot
from dashboard.history.models.series import LedgerDay, Point, Series
from dashboard.history.models.versions import (
    FOREVER,
    VERSIONED,
    GpuVersion,
    JudgementVersion,
    NamespaceVersion,
    NodeVersion,
    PendingVersion,
    PodVersion,
    Version,
)

__all__ = [
    "FOREVER",
    "VERSIONED",
    "Blob",
    "Cluster",
    "GpuVersion",
    "JudgementVersion",
    "LedgerDay",
    "NamespaceVersion",
    "NodeVersion",
    "PendingVersion",
    "PodVersion",
    "Point",
    "Series",
    "Snapshot",
    "Version",
]
