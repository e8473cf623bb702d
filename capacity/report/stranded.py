"""Free GPUs that their node could not feed, the pods that are to blame, and the requests that would free them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from msgspec import Struct

from capacity.accelerators.card_sharing import usable_slots
from capacity.accelerators.inventory import NodeGpus
from capacity.accelerators.offers import GpuKind
from capacity.accelerators.usual_requests import UsualRequests
from capacity.cluster.pods import Pod
from capacity.cluster.state import ClusterState
from capacity.memo import Memo
from capacity.report.nodes import NodeRow
from capacity.resources import Resources
from capacity.resources.names import CPU, HAMI_MEMORY, MEMORY, PODS, VOLCANO_MEMORY, VOLCANO_VGPU

_ROUND_AMOUNTS = {CPU: 1000, MEMORY: 2**30}
_ROUNDED_FROM = 4  # Of those amounts. Below that, rounding down would take too much.


class StrandingPod(Struct, frozen=True):
    """It `requests` more of these resources than its `gpus` usually need."""

    namespace: str
    name: str
    top_level: str
    gpus: int
    requests: Resources
    lower_to: Resources


class StrandedGpus(GpuKind, frozen=True, kw_only=True):
    """On one node. `left` is what it has free, and `per_gpu` what pods usually ask for with each GPU of the kind.

    With all of the `pods` changed, `freed` of the `stranded` GPUs could be used.
    """

    node: str
    stranded: int
    stranded_by: str
    left: Resources
    per_gpu: Resources
    freed: int
    pods: list[StrandingPod]


def stranded_gpus(
    nodes: Sequence[NodeRow], stocks: Sequence[NodeGpus], usual: UsualRequests, cluster: ClusterState, memo: Memo
) -> list[StrandedGpus]:
    """The most first."""
    with_gpus = {
        node.name: (node, gpus, cluster.pods_on(node.name))
        for node, gpus in zip(nodes, stocks, strict=True)
        if node.gpus
    }
    found = memo.map("stranded", lambda _, each: [*_on_node(*each, usual)], with_gpus, shared=usual.by_kind)
    return sorted(chain.from_iterable(found), key=stranded_order)


def stranded_order(row: StrandedGpus) -> tuple[bool, int, str, str]:
    return row.unit != "card", -row.stranded, row.node, row.key


def causes_by_kind(rows: Iterable[StrandedGpus]) -> Mapping[GpuKind, Counter[str]]:
    causes: dict[GpuKind, Counter[str]] = defaultdict(Counter)
    for row in rows:
        causes[row.kind][row.stranded_by] += row.stranded
    return causes


def _on_node(node: NodeRow, gpus: NodeGpus, pods: Sequence[Pod], usual: UsualRequests) -> Iterator[StrandedGpus]:
    for counts, offer in zip(node.gpus, gpus.inventory.offers, strict=True):
        if not counts.usable:
            continue
        kind = counts.kind
        served = usual.gpus_served(kind, node.free)
        if offer.cards and (slots := usable_slots(offer.cards, pods)) is not None:
            served[VOLCANO_MEMORY if kind.resource == VOLCANO_VGPU else HAMI_MEMORY] = slots
        if not node.free.amount(PODS):
            served = {PODS: 0}
        scarcest = min(served, key=served.__getitem__)
        if served[scarcest] >= counts.usable:
            continue
        per_gpu = usual.per_gpu(kind)
        most = min([counts.usable, *(count for name, count in served.items() if name not in per_gpu)])
        fed, changes = _changes(most, node.free, per_gpu, _excesses(gpus, pods, usual))
        yield StrandedGpus(
            kind.resource, kind.model, kind.unit, kind.profile,
            node=node.name, stranded=counts.usable - served[scarcest], stranded_by=scarcest,
            left=node.free.only(per_gpu), per_gpu=per_gpu,
            freed=fed - served[scarcest], pods=changes if fed > served[scarcest] else [],
        )  # fmt: skip


def _excesses(gpus: NodeGpus, pods: Sequence[Pod], usual: UsualRequests) -> list[tuple[Pod, int, Resources]]:
    """Each pod that could be changed, its GPUs, and what it requests beyond the usual for those."""
    found = {pod.key: (pod, 0, pod.shape.requests) for pod in pods if not pod.is_daemon_or_static}
    for _, pod, kind, count in gpus.holdings:
        if pod and pod.key in found:
            _, held, excess = found[pod.key]
            found[pod.key] = pod, held + count, excess.minus_floored(usual.per_gpu(kind).scale(count))
    return [*found.values()]


def _changes(
    most: int, free: Resources, per_gpu: Resources, pods: Sequence[tuple[Pod, int, Resources]]
) -> tuple[int, list[StrandingPod]]:
    """How many free GPUs the node could be made to feed, and the fewest pods that would have to ask for less."""
    spare = free + Resources.total(excess for _, _, excess in pods)
    fed = min(most, *(spare.amount(name) // asked for name, asked in per_gpu.items()))
    lowered: dict[int, dict[str, int]] = defaultdict(dict)
    for name, asked in per_gpu.items():
        short = fed * asked - free.amount(name)
        for place in sorted(range(len(pods)), key=lambda place: -pods[place][2].amount(name)):
            if short <= 0:
                break
            pod, _, excess = pods[place]
            requested = pod.shape.requests.amount(name)
            lowered[place][name] = _round_down(name, requested - min(excess.amount(name), short))
            short -= requested - lowered[place][name]
    return fed, [
        StrandingPod(pod.namespace, pod.name, pod.top_level, count, pod.shape.requests.only(new), Resources(new))
        for place, new in lowered.items()
        for pod, count, _ in [pods[place]]
    ]


def _round_down(resource: str, amount: int) -> int:
    step = _ROUND_AMOUNTS[resource]
    step = step if amount >= _ROUNDED_FROM * step else {CPU: 10, MEMORY: 2**20}[resource]
    return amount // step * step
