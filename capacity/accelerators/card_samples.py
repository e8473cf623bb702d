"""Which node, kind of GPU and pods each of the DCGM exporter's samples belongs to."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capacity.accelerators.inventory import NodeGpus
from capacity.accelerators.offers import AdvertisedGpus
from capacity.accelerators.schemes import nvidia
from capacity.cluster.dra import Device
from capacity.cluster.measurements import CardSample
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState


class SampledCard(NamedTuple):
    """`pods` are None if they cannot be told. Of a shared card, the exporter may leave some `unnamed`."""

    sample: CardSample
    offer: AdvertisedGpus
    pods: list[Pod] | None
    unnamed: Sequence[Pod] = ()  # Each is on this card or on another of the node's held ones.


def samples_by_node(cluster: ClusterState) -> dict[str, list[CardSample]]:
    """The exporter's host name is not always the node's, but then a pod that it names gives the node away."""
    if cluster.gpu_samples is None:
        return {}
    is_plain = all(any(host in cluster.node_named for host in each.hosts) for each in cluster.gpu_samples.cards)
    pods = () if is_plain else cluster.pods
    node_of = {(pod.namespace, pod.name): pod.node for pod in pods}
    node_of_host = {pod.name: pod.node for pod in pods if pod.is_daemon_or_static}
    for sample in cluster.gpu_samples.cards:
        if node := next(filter(None, map(node_of.get, sample.pods)), None):
            node_of_host |= dict.fromkeys(sample.hosts[:1], node)
    found = defaultdict(list)
    for sample in cluster.gpu_samples.cards:
        guesses = (*sample.hosts, *map(node_of.get, sample.pods), *map(node_of_host.get, sample.hosts))
        if node := next((name for name in guesses if name in cluster.node_named), None):
            found[node].append(sample)
    return found


def sampled_cards(gpus: NodeGpus, samples: Sequence[CardSample]) -> Iterator[SampledCard]:
    """Those that NVIDIA's device plugin advertises."""
    if not samples:
        return
    offers = defaultdict(list)
    for offer in gpus.inventory.offers:
        if nvidia.owns(offer.kind.resource) and not offer.claimed:
            offers[offer.kind.profile or ""].append(offer)
    holdings = {(each.namespace, each.pod.name): each for each in gpus.holdings if each.pod}
    named = {key for sample in samples for key in sample.pods if key in holdings}
    for sample in (each for each in samples if each.profile in offers):
        own = [holdings[key] for key in sample.pods if key in holdings]
        # A node may share only some of its cards, and then a holder tells which this is.
        offer = next((x for x in offers[sample.profile] if own and x.kind == own[0].kind), offers[sample.profile][-1])
        of_kind = {key: each for key, each in holdings.items() if each.kind == offer.kind}
        is_shared = offer.kind.unit == "shared"
        has_all = len(of_kind) == 1 and sum(each.gpus for each in of_kind.values()) >= offer.capacity
        if has_all or (is_shared and gpus.inventory.cards == len(samples) == 1):
            yield SampledCard(sample, offer, [each.pod for each in of_kind.values() if each.pod])
        elif named or not of_kind:
            unnamed = [each.pod for key, each in of_kind.items() if each.pod and key not in named]
            yield SampledCard(
                sample, offer, [each.pod for each in own if each.pod], unnamed if is_shared and own else ()
            )
        else:
            yield SampledCard(sample, offer, None)


def sample_of(device: Device, samples: Sequence[CardSample]) -> CardSample | None:
    """A MIG instance's own UUID is in its metrics only with the exporter's DRA option, and while it is claimed."""
    uuid = device.text("uuid")
    for sample in samples:
        if sample.dra_device == device.id[1:] or (uuid and uuid == (sample.mig_uuid or sample.id)):
            return sample
    return None
