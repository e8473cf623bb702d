"""Rows are stored as versions, so that storage grows with change and not with size times time."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, ClassVar, NamedTuple, Self, get_args

from django.db import models

from capacity.cluster.pools import size_key
from capacity.report.analyse import Analysis
from capacity.report.devices import device_key
from capacity.report.diff import NodeFacts
from capacity.report.pending import urgency
from capacity.report.queued import queued_key
from capacity.report.workloads import WorkloadState
from capacity.resources.names import CPU, MEMORY
from capacity.resources.quantity import LARGEST
from capacity.serialization import digest, from_plain
from dashboard.history.bulk import as_text
from dashboard.history.expressions import OwnName
from dashboard.history.lifetimes import LifetimeClass
from dashboard.history.models.clusters import Cluster

# In place of null, so that "valid at" is one range condition on an index.
FOREVER = datetime(9999, 1, 1, tzinfo=UTC)
_STATES = get_args(WorkloadState)
_NEEDS_ACTION = models.Q(urgency__lte=1)  # Flagged or stuck.
_BY_LIFETIME = models.Index("cluster", LifetimeClass(), "until", "since", name="past_%(class)s")


class KeyedRows(NamedTuple):
    """The key is asked only of the rows that are new, since to make every pod's would cost more than the rest."""

    rows: Iterable[Any]
    key_of: Callable[[Any], str]

    @classmethod
    def of(cls, by_key: Mapping[str, object]) -> Self:
        """A row must never be under two keys, now or later."""
        keys = {id(row): key for key, row in by_key.items()}
        return cls(by_key.values(), lambda row: keys[id(row)])


class Version(models.Model):
    """A row as it stood from the snapshot at `since` until just before the one at `until`.

    `data` is the whole row. A subclass's own columns repeat parts of it, for filtering.
    """

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="+", db_index=False)
    key = models.TextField()
    digest = models.CharField(max_length=24)
    since = models.DateTimeField()
    until = models.DateTimeField(default=FOREVER)
    data = models.JSONField()

    namespace_column: ClassVar[str | None] = None  # Of rows that belong to a namespace.

    objects: ClassVar[models.Manager[Any]] = models.Manager()

    class Meta:
        abstract = True
        constraints = [models.UniqueConstraint(fields=["cluster", "until", "key"], name="one_%(class)s_at_a_time")]
        indexes = [_BY_LIFETIME]

    def __str__(self) -> str:
        return self.key

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        raise NotImplementedError

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        return {}


def _first_model(data: dict[str, Any]) -> str:
    return str(data["gpus"][0]["model"]) if data["gpus"] else ""


class GpuVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.gpus, lambda row: row.key)


class TopologyVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.topology, lambda row: digest((row.key, row.level, row.domain)))


class NamespaceVersion(Version):
    namespace_column = "key"

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.namespaces, lambda row: row.name)


class PlacementVersion(Version):
    """Apart from the namespaces that share it, so that a pod that starts does not rewrite them all."""

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of(analysis.placements)


class NodeVersion(Version):
    pool = models.TextField()
    state = models.TextField()
    model = models.TextField()
    free_gpus = models.BigIntegerField()  # Of the kind that has the most free, without the faulty ones.
    unhealthy = models.BooleanField()
    facts = models.CharField(max_length=24, db_default="")  # The digest of its NodeFacts. Older rows have none.

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.nodes, lambda row: row.name)

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        free = max((gpus["free"] - gpus["faulty"] for gpus in data["gpus"]), default=0)
        unhealthy = any(gpus["unhealthy"] for gpus in data["gpus"])
        names = {"pool": data["pool"] or "", "state": data["state"], "model": _first_model(data)}
        return names | {"free_gpus": free, "unhealthy": unhealthy, "facts": digest(from_plain(data, NodeFacts))}


class PodVersion(Version):
    namespace = models.TextField()
    node = models.TextField()
    workload = models.TextField()
    model = models.TextField()
    gpus = models.BigIntegerField()  # Of the kind that it holds the most of, or else those that it asks for.

    namespace_column = "namespace"

    class Meta(Version.Meta):
        indexes = [
            _BY_LIFETIME,
            models.Index(fields=["cluster", "node", "until"]),
            models.Index(fields=["cluster", "namespace", "until"]),
            # For the order of the list, and to find a pod by its name or its owner's without reading the others.
            models.Index(
                *("cluster", models.F("gpus").desc(), "key", OwnName("key"), OwnName("workload")),
                condition=models.Q(until=FOREVER),
                name="current_pods",
            ),
        ]

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.pods, lambda row: f"{row.namespace}/{row.name}")

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        names = {name: data[name] or "" for name in ("namespace", "node", "workload")}
        most = max((gpus["count"] for gpus in data["gpus"]), default=data.get("asked_gpus", 0))
        return names | {"model": _first_model(data), "gpus": min(most, LARGEST)}


class DeviceVersion(Version):
    node = models.TextField()
    model = models.TextField()

    class Meta(Version.Meta):
        indexes = [_BY_LIFETIME, models.Index(fields=["cluster", "node", "until"])]

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of({device_key(row): row for row in analysis.devices})

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        return {"node": data["node"], "model": data["model"]}


class FaultVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of({row.key: row for row in analysis.faults})


class StrandedVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of({f"{row.node}/{row.key}": row for row in analysis.stranded})


class PendingVersion(Version):
    namespace = models.TextField()
    workload = models.TextField()
    group = models.CharField(max_length=24)
    verdict = models.TextField()
    flagged = models.BooleanField()
    stuck = models.BooleanField(db_default=False)
    urgency = models.SmallIntegerField()

    namespace_column = "namespace"

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.pending_analysis.pods, lambda row: f"{row.namespace}/{row.name}")

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        same = {name: data[name] for name in ("namespace", "group", "verdict", "flagged", "stuck")}
        rank = urgency(data["verdict"], flagged=data["flagged"], stuck=data["stuck"])
        return same | {"workload": data["workload"] or "", "urgency": rank}


class DiagnosisVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of(analysis.pending_analysis.judgements)


class QueuedVersion(Version):
    namespace = models.TextField()
    flagged = models.BooleanField()
    # What sets its position, which is worked out on reading: it moves whenever one ahead of it leaves.
    line = models.TextField()
    priority = models.BigIntegerField()
    waiting_since = models.DateTimeField(null=True)

    namespace_column = "namespace"

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of({queued_key(row): row for row in analysis.backlog.work})

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        same = {name: data[name] for name in ("namespace", "flagged", "priority")}
        since = as_text(data["since"] and datetime.fromisoformat(data["since"]))
        return same | {"line": data["line"] or "", "waiting_since": since}


class WorkloadVersion(Version):
    namespace = models.TextField()
    kind = models.TextField()
    name = models.TextField()
    owner = models.TextField()
    state = models.TextField()
    flagged = models.BooleanField()
    urgency = models.SmallIntegerField()
    model = models.TextField()
    gpus = models.BigIntegerField()  # Those that it holds, and those that it waits for.
    # What it holds, by which changes are ranked. `held_kind` is a checksum, or null if it holds several kinds of GPU.
    held_kind = models.BigIntegerField(null=True)
    held_gpus = models.FloatField(db_default=0)
    held_millicores = models.FloatField(db_default=0)
    held_memory = models.FloatField(db_default=0)

    FLAGGED, STUCK = 0, 1  # The first two values of `urgency`.
    NEEDS_ACTION = _NEEDS_ACTION
    namespace_column = "namespace"

    class Meta(Version.Meta):
        indexes = [
            _BY_LIFETIME,
            models.Index(fields=["cluster", "until"], condition=_NEEDS_ACTION, name="workloads_needing_action"),
        ]

    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.workloads, lambda row: row.key)

    @staticmethod
    def columns_of(data: dict[str, Any]) -> dict[str, object]:
        same = {name: data[name] for name in ("namespace", "kind", "name", "state", "flagged")}
        rank = [data["flagged"], data["stuck"], *(data["state"] == state for state in _STATES)].index(True)
        gpus = min(data["requested_gpus"] + data["pending_gpus"], LARGEST)
        own = {"owner": data["owner"] or "", "urgency": rank, "model": _first_model(data), "gpus": gpus}
        return same | own | _held(data)


def _held(workload: dict[str, Any]) -> dict[str, object]:
    kinds = {(each["model"], each["unit"], each["profile"]) for each in workload["gpus"] if each["requested"]}
    return {
        "held_kind": zlib.crc32(repr(kinds).encode()) if len(kinds) <= 1 else None,
        "held_gpus": float(sum(each["requested"] for each in workload["gpus"])),
        "held_millicores": float(round(workload["requested"].get(CPU, 0) * 1000)),
        "held_memory": float(workload["requested"].get(MEMORY, 0)),
    }


class PoolVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows(analysis.pools, lambda row: row.name)


class NodeTemplateVersion(Version):
    @staticmethod
    def rows_in(analysis: Analysis) -> KeyedRows:
        return KeyedRows.of({digest(size_key(size)): size for size in analysis.sizes})


VERSIONED: tuple[type[Version], ...] = (
    GpuVersion,
    NamespaceVersion,
    PlacementVersion,
    NodeVersion,
    PodVersion,
    DeviceVersion,
    FaultVersion,
    StrandedVersion,
    PendingVersion,
    DiagnosisVersion,
    QueuedVersion,
    WorkloadVersion,
    PoolVersion,
    NodeTemplateVersion,
    TopologyVersion,
)
