"""Which namespaces a reader may see. There is no default: whoever reads has to name a scope."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.db.models import Case, F, Q, QuerySet, Value, When

from dashboard.history.models import Cluster, Series, Version

_WITHHELD = "an admin can see why"


@dataclass(frozen=True)
class Scope:
    namespaces: tuple[str, ...] | None  # Sorted. None for all of them.

    @property
    def is_whole(self) -> bool:
        return self.namespaces is None

    def allows(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def allows_all(self, namespaces: Iterable[str] | None) -> bool:
        """None stands for every namespace."""
        return self.is_whole or (namespaces is not None and all(map(self.allows, namespaces)))

    def narrowed_to(self, namespaces: Iterable[str]) -> "Scope":
        return Scope(tuple(sorted(filter(self.allows, namespaces))))

    def condition(self, column: str = "namespace") -> Q:
        return Q() if self.is_whole else Q((f"{column}__in", self.namespaces))

    def of_versions(self, model: type[Version]) -> Q:
        return self.condition(model.namespace_column) if model.namespace_column else Q()

    def series(self, cluster: Cluster) -> QuerySet[Series]:
        if self.is_whole:
            return cluster.series.all()
        own = Q(level__startswith="namespace") & self.condition("name")
        return cluster.series.filter(Q(level__in=("cluster", "gpu", "pool")) | own)

    def failure(self, cluster: Cluster) -> str:
        """Why the last attempt failed. The error may quote any object of the cluster."""
        return cluster.error and (cluster.error if self.is_whole else _WITHHELD)

    def attempts(self, cluster: Cluster) -> QuerySet[Any]:
        """The cluster's snapshots but for interim ones, each with its `failure`."""
        withheld = Case(When(ok=False, then=Value(_WITHHELD)), default=Value(""))
        return cluster.snapshots.filter(interim=False).annotate(failure=F("error") if self.is_whole else withheld)


WHOLE_CLUSTER = Scope(None)
