from dashboard.history.models.budgets import Budget
from dashboard.history.models.clusters import Blob, Cluster, Measurement, Snapshot
from dashboard.history.models.outlook import DemandSample, NamespaceTeam, WaitDay
from dashboard.history.models.series import LedgerDay, Point, Series
from dashboard.history.models.versions import (
    FOREVER,
    VERSIONED,
    DeviceVersion,
    GpuVersion,
    JudgementVersion,
    NamespaceVersion,
    NodeVersion,
    PendingVersion,
    PodVersion,
    PoolVersion,
    QueuedVersion,
    SizeVersion,
    Version,
)

__all__ = [
    "FOREVER",
    "VERSIONED",
    "Blob",
    "Budget",
    "Cluster",
    "DemandSample",
    "DeviceVersion",
    "GpuVersion",
    "JudgementVersion",
    "LedgerDay",
    "Measurement",
    "NamespaceTeam",
    "NamespaceVersion",
    "NodeVersion",
    "PendingVersion",
    "PodVersion",
    "Point",
    "PoolVersion",
    "QueuedVersion",
    "Series",
    "SizeVersion",
    "Snapshot",
    "Version",
    "WaitDay",
]
