"""Each scheduler's and controller's way to ask for pods close together, as one TopologyRequest."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from capacity.cluster.topology import Tier, TopologyRequest
from capacity.kube.workloads.cursor import Cursor

WHOLE_GANG = "*"  # The `group` of a request that is about all pod sets. Kueue allows no such name.

_KUEUE, _KAI = "kueue.x-k8s.io/podset-", "kai.scheduler/"
_NOTHING = TopologyRequest()
_MOST = 2**31 - 1


def from_kueue_workload(request: object) -> TopologyRequest | None:
    """A Workload's `spec.podSets[].topologyRequest`, as plain data."""
    return _from_kueue_json(msgspec.json.encode(request)) if request else None


@lru_cache(maxsize=16)  # Thousands of Workloads ask for the same few levels.
def _from_kueue_json(text: bytes) -> TopologyRequest | None:
    request = Cursor(msgspec.json.decode(text), "topologyRequest")
    return _kueue(
        *(request[key] for key in ("required", "preferred", "unconstrained", "podSetGroupName")),
        layers=request["podsetSliceRequiredTopologyConstraints"],
        layer=(request["podSetSliceRequiredTopology"], request["podSetSliceSize"]),
    )


def from_pod_annotations(annotations: Cursor) -> TopologyRequest | None:
    """Kueue's on a pod template, or else KAI's or Volcano's."""
    layers = annotations[_KUEUE + "slice-required-topology-constraints"]
    try:
        layers = Cursor(msgspec.json.decode(layers.text("null")), layers.path)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        layers.fail("expected a JSON list of objects with `topology` and `size`")
    keys = ("required-topology", "preferred-topology", "unconstrained-topology", "group-name")
    return _kueue(
        *(annotations[_KUEUE + key] for key in keys),
        layers=layers,
        layer=(annotations[_KUEUE + "slice-required-topology"], annotations[_KUEUE + "slice-size"]),
    ) or from_kai_or_volcano(annotations)


def volcano_tier(network_topology: Cursor) -> Tier | None:
    """That of a Job's, a partition's or a PodGroup's `networkTopology`, if it binds."""
    number, name = network_topology["highestTierAllowed"], network_topology["highestTierName"]
    return _hard(network_topology["mode"], name.text() or number.optional_count(most=_MOST))


def within(gang: TopologyRequest | None, own: TopologyRequest | None, count: int) -> TopologyRequest | None:
    """A pod set's request inside its gang's. What it required for itself becomes one slice of all its pods."""
    if gang is None:
        return own
    own = own or _NOTHING
    slices = own.slices or tuple(each for each in gang.slices if each[1] <= count)
    if not (gang.required or gang.preferred or gang.tier is not None):
        return replace(own, topology_name=own.topology_name or gang.topology_name, slices=slices)
    size = max(count, 1)
    return replace(
        gang,
        group=WHOLE_GANG,
        preferred=gang.preferred or own.preferred,
        slices=((own.required, size),) * (own.required not in ("", gang.required)) + slices,
        exclusive=gang.exclusive or own.exclusive,
        topology_name=gang.topology_name or own.topology_name,
        tier_slices=own.tier_slices if own.tier in (None, gang.tier) else ((own.tier or 0, size), *own.tier_slices),
    )


def exclusive_slices(request: TopologyRequest | None, level: str, size: int) -> TopologyRequest | None:
    """Each run of `size` pods gets a domain to itself, as do a JobSet's Jobs and a LeaderWorkerSet's subgroups."""
    if not level or not size:
        return request
    request = request or _NOTHING
    slices = sorted(dict.fromkeys((*request.slices, (level, size))), key=lambda each: -each[1])
    return replace(request, slices=tuple(slices), exclusive=level)


def _kueue(*fields: Cursor, layers: Cursor, layer: tuple[Cursor, Cursor]) -> TopologyRequest | None:
    required, preferred, unconstrained, group = fields
    pairs = [(each["topology"], each["size"]) for each in layers.each(most=3)] or ([layer] if any(layer) else [])
    request = TopologyRequest(
        required=required.text(),
        preferred="" if required else preferred.text(),
        unconstrained=unconstrained.flag() and not (required or preferred),
        slices=tuple(_slice(*pair) for pair in pairs),
        group=group.text() if required or preferred else "",
    )
    return None if request == _NOTHING else request


def from_kai_or_volcano(annotations: Cursor) -> TopologyRequest | None:
    """From a pod template, or from a workload for its whole gang."""
    level, size = annotations[_KAI + "segment-topology-required-placement"], annotations[_KAI + "segment-size"]
    tier = annotations["volcano.sh/network-topology-highest-tier"].optional_count(most=_MOST)
    request = TopologyRequest(
        required=annotations[_KAI + "topology-required-placement"].text(),
        preferred=annotations[_KAI + "topology-preferred-placement"].text(),
        slices=(_slice(level, size),) if level and size else (),
        topology_name=annotations[_KAI + "topology"].text(),
        tier=_hard(annotations["volcano.sh/network-topology-mode"], tier),
    )
    return None if request == _NOTHING else request


def _slice(level: Cursor, size: Cursor) -> tuple[str, int]:
    return level.name(), size.count(least=1, most=_MOST) if size else size.fail("missing")


def _hard(mode: Cursor, tier: Tier | None) -> Tier | None:
    if mode.text("hard").lower() not in ("hard", "soft"):
        mode.fail("expected hard or soft")
    return tier if mode.text("hard").lower() == "hard" else None
