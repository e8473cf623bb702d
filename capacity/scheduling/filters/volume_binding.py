from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from capacity.cluster.pods import Pod
from capacity.cluster.selectors import NodeTerm, selects
from capacity.cluster.state import ClusterState
from capacity.cluster.storage import PersistentVolume, PersistentVolumeClaim
from capacity.scheduling.filters.claims import claims_unknown
from capacity.scheduling.filters.plugin import UNCHECKED, Blocker, FilterStatus, ReplicaLimit
from capacity.scheduling.node_table import Mask
from capacity.scheduling.pod_queries import ClaimUse, usages_of
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    cluster, waiting = snapshot.cluster, []
    if claims_unknown(pod, cluster):
        yield UNCHECKED
    else:
        for name in dict.fromkeys(pod.shape.claims):
            claim = cluster.claim_named.get((pod.namespace, name))
            if claim is None:
                yield Blocker("claim-missing", snapshot.nodes.every(), name)
            elif claim.lost or claim.deleting:
                yield Blocker("claim-lost" if claim.lost else "claim-deleting", snapshot.nodes.every(), name)
            elif claim.bound:
                yield _bound(claim, snapshot)
            elif claim.storage_class and not claim.volume and not cluster.has_listed("StorageClass"):
                yield UNCHECKED
            elif _waits_for_pod(claim, cluster):
                waiting.append(claim)
            else:
                yield Blocker("claim-unbound", snapshot.nodes.every(), name)
    if pod.shape.new_claims and not cluster.has_listed("StorageClass"):
        yield UNCHECKED
    else:
        waiting += pod.shape.new_claims
    if waiting:
        yield from _unbound(sorted(waiting, key=lambda claim: claim.size), snapshot)


def replica_limits(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[ReplicaLimit]:
    """Where no provisioner can help, each copy of the pod uses up free volumes."""
    if not (pod.shape.new_claims and all(map(snapshot.cluster.has_listed, ("StorageClass", "PersistentVolume")))):
        return
    static = [claim for claim in pod.shape.new_claims if not _provisions(claim, snapshot.cluster)]
    per_class = Counter(claim.storage_class for claim in static)
    for claim in static:
        volumes = _candidates(claim, snapshot)
        reachable = sum((_reach(volume, snapshot) for volume in volumes), snapshot.nodes.zeros())
        each = per_class[claim.storage_class]
        yield ReplicaLimit(f"volumes for {claim.name}", reachable // each, total=len(volumes) // each)


def interchangeable_claims(snapshot: SchedulerSnapshot) -> dict[ClaimUse, PersistentVolumeClaim]:
    """The claims whose names play no part, since nothing refers to them yet; each without its name."""
    cluster, kept_for = snapshot.cluster, _by_claimant(snapshot)
    unbound = {
        ClaimUse(claim.namespace, claim.name): replace(claim, name="")
        for claim in cluster.claims
        if not (claim.volume or claim.selected_node or (claim.namespace, claim.name) in kept_for)
    }
    nominated = (usage for pod in cluster.nominated for usage in usages_of(pod))
    used = {*snapshot.usages(ClaimUse), *nominated} if unbound else set()
    return {use: claim for use, claim in unbound.items() if use not in used}


def _bound(claim: PersistentVolumeClaim, snapshot: SchedulerSnapshot) -> FilterStatus:
    if volume := snapshot.cluster.volume_named.get(claim.volume):
        return Blocker("volume-affinity", ~_reach(volume, snapshot), claim.name)
    if snapshot.cluster.has_listed("PersistentVolume"):
        return Blocker("claim-lost", snapshot.nodes.every(), claim.name)
    return UNCHECKED


def _waits_for_pod(claim: PersistentVolumeClaim, cluster: ClusterState) -> bool:
    storage_class = cluster.storage_class_named.get(claim.storage_class or "")
    return storage_class is not None and storage_class.waits_for_pod and not claim.volume


def _provisions(claim: PersistentVolumeClaim, cluster: ClusterState) -> bool:
    storage_class = cluster.storage_class_named.get(claim.storage_class or "")
    return storage_class is not None and storage_class.provisions


def _unbound(claims: list[PersistentVolumeClaim], snapshot: SchedulerSnapshot) -> Iterator[FilterStatus]:
    """Each claim needs a free volume of its own, or else a new one."""
    for claim, matched in zip(claims, _matched(claims, snapshot), strict=True):
        if claim.selected_node:
            yield Blocker("claim-pinned", ~snapshot.nodes.named([claim.selected_node]), claim.name)
        provisioned = _provisioned(claim, snapshot)
        if provisioned is None or not (
            snapshot.cluster.has_listed("PersistentVolume") or _provisions(claim, snapshot.cluster)
        ):
            yield UNCHECKED
        else:
            yield Blocker("no-volume", ~(matched | provisioned), claim.name)


def _matched(claims: list[PersistentVolumeClaim], snapshot: SchedulerSnapshot) -> list[Mask]:
    """For each claim, the nodes on which a free volume is left for it once the smaller claims have chosen."""

    def work_out() -> list[Mask]:
        taken: dict[str, Mask] = {}
        masks = []
        for claim in claims:
            matched = ~snapshot.nodes.every()
            for volume in () if claim.selected_node else _candidates(claim, snapshot):
                chosen = _reach(volume, snapshot) & ~matched & ~taken.get(volume.name, matched)
                matched |= chosen
                if len(claims) > 1:
                    taken[volume.name] = chosen | taken.get(volume.name, chosen)
            masks.append(matched)
        return masks

    # A StatefulSet's claims differ only by name, which matters only if a volume is kept for that name.
    alike = (
        each if (each.namespace, each.name) in _by_claimant(snapshot) else replace(each, namespace="", name="")
        for each in claims
    )
    return snapshot.index.memoize(("free volumes", *alike), work_out)


def _by_claimant(snapshot: SchedulerSnapshot) -> dict[tuple[str, str] | None, list[PersistentVolume]]:
    def work_out() -> dict[tuple[str, str] | None, list[PersistentVolume]]:
        found = defaultdict(list)
        for volume in sorted(snapshot.cluster.volumes, key=lambda volume: volume.size):
            found[volume.claimed_by].append(volume)
        return dict(found)

    return snapshot.index.base.memoize("volumes by claimant", work_out)


def _candidates(claim: PersistentVolumeClaim, snapshot: SchedulerSnapshot) -> list[PersistentVolume]:
    """Smallest first. A volume that is kept for the claim rules out all others."""

    def suits(volume: PersistentVolume) -> bool:
        wanted = (claim.storage_class or "", claim.volume_mode, claim.attributes_class)
        offered = (volume.storage_class, volume.volume_mode, volume.attributes_class)
        return wanted == offered and volume.size >= claim.size and not volume.deleting

    volumes = _by_claimant(snapshot)
    if kept := list(filter(suits, volumes.get((claim.namespace, claim.name), ()))):
        return kept[:1]
    return [
        volume
        for volume in filter(suits, volumes.get(None, ()))
        if volume.available
        and selects(claim.selector, volume.labels)
        and {*claim.access_modes} <= {*volume.access_modes}
    ]


def _reach(volume: PersistentVolume, snapshot: SchedulerSnapshot) -> Mask:
    """The scheduler matches a volume's terms against a node's labels alone, and skips any matchFields."""
    terms = volume.node_terms
    if terms is None or any(term.match_fields and not term.match_expressions for term in terms):
        return snapshot.nodes.every()
    return snapshot.nodes.matching(tuple(NodeTerm(term.match_expressions) for term in terms))


def _provisioned(claim: PersistentVolumeClaim, snapshot: SchedulerSnapshot) -> Mask | None:
    """The nodes for which a new volume could be made; None if that is not known."""
    cluster, nodes = snapshot.cluster, snapshot.nodes
    if not _provisions(claim, cluster):
        return ~nodes.every()
    storage_class = cluster.storage_class_named[claim.storage_class or ""]
    allowed = nodes.matching(storage_class.topologies) if storage_class.topologies else nodes.every()
    if "CSIDriver" in cluster.unreadable_kinds:
        return None
    reporting = (driver.name for driver in cluster.storage_drivers if driver.reports_capacity)
    if not (claim.size and storage_class.waits_for_pod and storage_class.provisioner in reporting):
        return allowed
    if not cluster.has_listed("CSIStorageCapacity"):
        return None

    def roomy() -> Mask:
        mask = ~nodes.every()
        for each in cluster.storage_room:
            if each.storage_class == storage_class.name and each.largest >= claim.size and each.nodes is not None:
                mask |= nodes.selected(each.nodes)
        return mask

    return allowed & snapshot.index.memoize(("storage room", storage_class.name, claim.size), roomy)
