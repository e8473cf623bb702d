from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce, NullIf
from msgspec import Raw

from capacity.report.gpu_map import GpuHolder, GpuHost, card_map
from capacity.report.nodes import GpuCounts
from capacity.report.pods import HeldGpus
from capacity.serialization import to_json
from dashboard.history.gpu_map import stored_gpu_map
from dashboard.history.models import NodeVersion, PodVersion, WorkloadVersion
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.listings import DEVICES
from dashboard.queries.topology import stored_topology
from dashboard.queries.view import ClusterView

T = TypeVar("T")


def gpu_map_json(view: ClusterView) -> Raw:
    """Kept encoded, which is a fraction of the size. Only the past has so many maps that they need a place."""
    needs_place = is_large(view) and not view.is_latest
    return Raw(large_read((_encoded_map, view.key), lambda: _encoded_map(view), needs_place=needs_place))


def _encoded_map(view: ClusterView) -> bytes:
    if view.scope.is_whole and (stored := stored_gpu_map(view.cluster, view.snapshot.taken_at)):
        return stored
    named = view.versions(WorkloadVersion).exclude(model="").exclude(owner="")
    people = named.values_list("namespace", "kind", "name", "owner")
    owners = {(namespace, f"{kind}/{name}"): owner for namespace, kind, name, owner in people}
    devices = DEVICES.where(view, ~Q(model=""))
    return to_json(card_map(_hosts(view), _holders(view), devices, stored_topology(view), owners))


def _hosts(view: ClusterView) -> list[GpuHost]:
    """From parts of rows, since printing whole ones would take the database longer than all the rest."""
    columns = "key", "state", KT("data__gpus"), KT("data__domains")
    rows = sorted(view.versions(NodeVersion).exclude(model="").values_list(*columns))
    counts, domains = _decoder(list[GpuCounts]), _decoder(dict[str, str])
    return [GpuHost(name, state == "open", counts(gpus), domains(within or "{}")) for name, state, gpus, within in rows]


def _holders(view: ClusterView) -> Iterator[GpuHolder]:
    def read(pods: QuerySet[Any]) -> list[Any]:
        top_level = NullIf(KT("data__top_level"), Value("null"), output_field=TextField())  # SQLite's word for it.
        columns = "namespace", "key", "node", Coalesce(top_level, "workload"), KT("data__gpus")
        return sorted(pods.filter(gpus__gt=0).exclude(model="").values_list(*columns))

    rows = read(view.current_versions(PodVersion)) if view.is_latest else []  # An index passes over the other pods.
    if not (view.is_latest and view.is_still_latest()):
        rows = read(view.versions(PodVersion))
    decode = _decoder(list[HeldGpus])
    for namespace, key, node, workload, gpus in rows:
        yield GpuHolder(namespace, key[len(namespace) + 1 :], node, workload, decode(gpus))


def _decoder(kind: type[T]) -> Callable[[str], T]:
    """Like nodes and like pods have the same text, and share what it becomes."""
    return cache(msgspec.json.Decoder(kind).decode)
