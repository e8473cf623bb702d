from functools import cache
from operator import attrgetter

import msgspec
from django.db.models import Q
from django.db.models.fields.json import KT
from msgspec import Raw

from capacity.report.gpu_map import GpuHolder, GpuHost, card_map
from capacity.report.pods import HeldGpus
from capacity.serialization import to_json
from dashboard.history.expressions import stored_name
from dashboard.history.models import NodeVersion, PodVersion, WorkloadVersion
from dashboard.queries.filters import NodeFilters
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.listings import DEVICES, Listing
from dashboard.queries.topology import stored_topology
from dashboard.queries.view import ClusterView

_HOSTS = Listing(NodeVersion, GpuHost, NodeFilters)


def gpu_map_json(view: ClusterView) -> Raw:
    """Kept encoded, which is a fraction of the size. Only the past has so many maps that they need a place."""
    needs_place = is_large(view) and not view.is_latest
    return Raw(large_read((_encoded_map, view.key), lambda: _encoded_map(view), needs_place=needs_place))


def _encoded_map(view: ClusterView) -> bytes:
    nodes = _HOSTS.read(view, view.versions(NodeVersion).exclude(model=""))
    named = view.versions(WorkloadVersion).exclude(model="").exclude(owner="")
    people = named.values_list("namespace", "kind", "name", "owner")
    owners = {(namespace, f"{kind}/{name}"): owner for namespace, kind, name, owner in people}
    nodes.sort(key=attrgetter("name"))
    return to_json(card_map(nodes, _holders(view), DEVICES.where(view, ~Q(model="")), stored_topology(view), owners))


def _holders(view: ClusterView) -> list[GpuHolder]:
    """From columns, since printing whole rows would take the database longer than all the rest."""
    columns = "key", "node", "workload", KT("data__gpus"), stored_name("top_level")
    rows = sorted(view.versions(PodVersion).exclude(model="").values_list(*columns))
    decode = cache(msgspec.json.Decoder(list[HeldGpus]).decode)
    return [
        GpuHolder(namespace, name, node, workload, decode(gpus), top_level)
        for key, node, workload, gpus, top_level in rows
        for namespace, _, name in [key.partition("/")]
    ]
