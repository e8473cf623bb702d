from django.db.models import Q
from msgspec import Raw

from capacity.report.gpu_map import GpuHolder, card_map
from capacity.serialization import to_json
from dashboard.history.models import PodVersion, WorkloadVersion
from dashboard.queries.filters import PodFilters
from dashboard.queries.large_reads import is_large, large_read
from dashboard.queries.listings import DEVICES, NODES, Listing
from dashboard.queries.topology import stored_topology
from dashboard.queries.view import ClusterView

_HOLDERS = Listing(PodVersion, GpuHolder, PodFilters)


def gpu_map_json(view: ClusterView) -> Raw:
    """Kept encoded, which is a fraction of the size. Only the past has so many maps that they need a place."""
    needs_place = is_large(view) and not view.is_latest
    return Raw(large_read((_encoded_map, view.key), lambda: _encoded_map(view), needs_place=needs_place))


def _encoded_map(view: ClusterView) -> bytes:
    nodes, pods, devices = (listing.where(view, ~Q(model="")) for listing in (NODES, _HOLDERS, DEVICES))
    named = view.versions(WorkloadVersion).exclude(model="").exclude(owner="")
    people = named.values_list("namespace", "kind", "name", "owner")
    owners = {(namespace, f"{kind}/{name}"): owner for namespace, kind, name, owner in people}
    return to_json(card_map(nodes, pods, devices, stored_topology(view), owners))
