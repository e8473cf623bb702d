"""From a pod's spec to its shape."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from capacity.cluster.dra import CLASS_RESOURCE_PREFIX, ClaimRef, DeviceRequest, ResourceClaimSpec
from capacity.cluster.pods import (
    ANY_ADDRESS,
    DEFAULT_SCHEDULER,
    HostPort,
    PodAffinityTerm,
    PodShape,
    TopologySpreadConstraint,
    UnitTypo,
)
from capacity.cluster.requests import Container, held_while_resizing, in_thousandths, pod_total
from capacity.cluster.selectors import equal_to
from capacity.cluster.storage import InlineDisk
from capacity.kube.meta import Quantities, amounts, selector_of
from capacity.kube.podspec import AffinityTerm, ContainerStatus, PodClaim, PodSpec, PodVolume, WireContainer
from capacity.resources import Resources, parse_quantity
from capacity.resources.amounts import NOTHING
from capacity.resources.names import (
    CPU,
    HAMI_RESOURCES,
    MEMORY,
    NVIDIA_GPU,
    PODS,
    VOLCANO_RESOURCES,
    VOLCANO_VGPU,
    is_bytes,
)
from capacity.resources.quantity import Quantity

_PER_CONTAINER = (NVIDIA_GPU, f"{NVIDIA_GPU}.shared", *HAMI_RESOURCES, VOLCANO_VGPU, *VOLCANO_RESOURCES)
_ONE_POD = Resources({PODS: 1})
_CPU_IN_BYTES = re.compile(r"([\d.]+)(Mi?|Gi?)")
# In a spec's JSON: CPU in M or G, or anything else in m. It starts with fixed text, which is quick to find.
_MAY_BE_A_TYPO = re.compile(rb'":"(?:(?<="cpu":")[\d.]+[MG]|(?<!"cpu":")[^"]*m")')
_LONGEST_SHARED = 2048  # Bytes. Manifests come from users, so what is kept of them is bounded.
_encode = msgspec.json.Encoder().encode


class _Size(NamedTuple):
    """The dearest part of a shape. Pods that differ in a volume or an affinity mostly agree in this."""

    requests: Resources
    limits: Resources
    overhead: Resources
    unit_typos: tuple[UnitTypo, ...]
    gpu_containers: tuple[Resources, ...]
    class_claims: tuple[ClaimRef, ...]


@lru_cache(maxsize=8192)
def _size_slot(key: bytes) -> list[_Size]:
    return []


def _size_of(spec: PodSpec, statuses: Sequence[ContainerStatus] = (), resize_infeasible: bool = False) -> _Size:
    key = _encode((spec.init_containers, spec.containers, spec.resources, spec.overhead, statuses, resize_infeasible))
    slot = _size_slot(key) if len(key) <= _LONGEST_SHARED else []
    if not slot:
        requests, limits = _requests(spec, statuses, resize_infeasible), _limits(spec)
        names_class = CLASS_RESOURCE_PREFIX.encode() in key
        slot.append(
            _Size(
                _without_classes(requests) if names_class else requests,
                _without_classes(limits) if names_class else limits,
                Resources.parse(spec.overhead),
                tuple(_unit_typos(spec)) if _MAY_BE_A_TYPO.search(key) else (),
                _gpu_containers(spec) if b"/" in key else (),  # An extended resource's name has a slash.
                tuple(_classes_as_claims(spec)) if names_class else (),
            )
        )
    return slot[0]


@lru_cache(maxsize=8192)
def _shape_slot(key: bytes) -> list[PodShape]:
    return []


def template_shape(spec: PodSpec) -> PodShape:
    """Like templates share one. A Workload's is asked for as it is checked, for its run and for its place in line."""
    slot = _shape_slot(key) if len(key := _encode(spec)) <= _LONGEST_SHARED else []
    if not slot:
        slot.append(shape_of(spec))
    return slot[0]


def shape_of(spec: PodSpec, statuses: Sequence[ContainerStatus] = (), *, resize_infeasible: bool = False) -> PodShape:
    affinity, node_rule = spec.affinity, spec.affinity.node_affinity.required
    terms = affinity.pod_affinity.required + affinity.pod_anti_affinity.required
    size = _size_of(spec, statuses, resize_infeasible)
    claims, has_local_data = [], False
    disks: list[InlineDisk] = []
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims.append(volume.persistent_volume_claim.claim_name)
        disks += _disks(volume)
        has_local_data |= volume.empty_dir is not None or volume.host_path is not None
    return PodShape(
        requests=size.requests,
        limits=size.limits,
        overhead=size.overhead,
        unit_typos=size.unit_typos,
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        may_preempt=spec.preemption_policy != "Never",
        scheduler=spec.scheduler_name or DEFAULT_SCHEDULER,
        gates=tuple([gate.name for gate in spec.scheduling_gates]) if spec.scheduling_gates else (),
        tolerations=spec.tolerations,
        node_selector=equal_to(spec.node_selector) if spec.node_selector else (),
        node_terms=None if node_rule is None else node_rule.node_selector_terms,
        host_ports=tuple(_host_ports(spec)),
        affinity=tuple(map(_pod_term, affinity.pod_affinity.required)),
        anti_affinity=tuple(map(_pod_term, affinity.pod_anti_affinity.required)),
        spread=tuple(_spread(spec)) if spec.topology_spread_constraints else (),
        claims=tuple(claims),
        disks=tuple(disks),
        device_claims=device_claims(spec, ()) if spec.resource_claims else size.class_claims,
        gpu_containers=size.gpu_containers,
        node_features=tuple(_node_features(spec)),
        has_local_data=has_local_data,
        has_deadline=spec.active_deadline_seconds is not None,
        looks_across_namespaces=any(map(_looks_across_namespaces, terms)),
    )


def device_claims(spec: PodSpec, made: Sequence[PodClaim]) -> tuple[ClaimRef, ...]:
    """`made` are the pod's statuses, which name the claims made from templates; no name means that none is needed."""
    names = {status.name: status.resource_claim_name for status in made}
    refs = (
        ClaimRef(names.get(each.name, each.resource_claim_name), each.resource_claim_template_name)
        for each in spec.resource_claims
        if names.get(each.name) != ""
    )
    return (*refs, *_size_of(spec).class_claims)


def _classes_as_claims(spec: PodSpec) -> Iterator[ClaimRef]:
    """A request that names a device class as its resource is a claim in all but spelling."""
    stated = (name for each, _, _ in _containers(spec) for name in each.resources.limits | each.resources.requests)
    for name in sorted({name for name in stated if name.startswith(CLASS_RESOURCE_PREFIX)}):
        if count := _requests(spec).amount(name):
            request = DeviceRequest(name, name.removeprefix(CLASS_RESOURCE_PREFIX), count=count)
            yield ClaimRef(needs=ResourceClaimSpec(((request,),)))


def _without_classes(requests: Resources) -> Resources:
    kept = [name for name in requests if not name.startswith(CLASS_RESOURCE_PREFIX)]
    return requests if len(kept) == len(requests) else requests.only(kept)


def _node_features(spec: PodSpec) -> Iterator[str]:
    actions = [rule.action for each in spec.init_containers + spec.containers for rule in each.restart_policy_rules]
    if "RestartAllContainers" in actions:
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"


def while_resizing(shape: PodShape, spec: PodSpec, status: ContainerStatus, *, infeasible: bool) -> PodShape:
    """`status` is that of the whole pod, which has the fields of a container's."""
    if status.resources is None:
        return shape
    stated = spec.resources.requests, status.resources.requests, status.allocated_resources
    asked, actual, allocated = (amounts("pod-level resources", each, in_thousandths) for each in stated)
    held = held_while_resizing(asked, actual, allocated, infeasible=infeasible).with_zeros(asked).only(asked)
    total = pod_total((), held, in_thousandths(spec.overhead).only(held))
    differing = total.only(name for name in total if total[name] != shape.requests.amount(name))
    return replace(shape, resizing=differing) if differing else shape


def _gpu_containers(spec: PodSpec) -> tuple[Resources, ...]:
    running = [each for each, is_init, is_sidecar in _containers(spec) if is_sidecar or not is_init]
    stated = [each.resources.limits | each.resources.requests for each in running]
    own = [{name: each[name] for name in _PER_CONTAINER if name in each} for each in stated]
    return tuple(Resources.parse(each) for each in own if each) if sum(map(len, own)) > 1 else ()


def _containers(spec: PodSpec) -> list[tuple[WireContainer, bool, bool]]:
    """Each container in start order, whether it is an init container, and whether it is a sidecar."""
    main = [(each, False, False) for each in spec.containers]
    if not spec.init_containers:
        return main
    return [(each, True, each.restart_policy == "Always") for each in spec.init_containers] + main


def _requests(
    spec: PodSpec,
    statuses: Sequence[ContainerStatus] = (),
    resize_infeasible: bool = False,
    respell: Callable[[Quantities], Quantities] = dict,
) -> Resources:
    def fine(place: str, quantities: Quantities) -> Resources:
        return amounts(place, respell(quantities), in_thousandths) if quantities else NOTHING

    status_of = {status.name: status for status in statuses}
    containers = []
    for container, is_init, is_sidecar in _containers(spec):
        place, status = f"container {container.name}", status_of.get(container.name)
        # The API server turns a limit without a request into the request.
        asked = fine(place, container.resources.limits | container.resources.requests)
        if status and status.resources and (is_sidecar or not is_init):
            actual, allocated = fine(place, status.resources.requests), fine(place, status.allocated_resources)
            asked = held_while_resizing(asked, actual, allocated, infeasible=resize_infeasible)
        containers.append(Container(asked, is_init, is_sidecar))
    pod_level = NOTHING
    if spec.resources.limits or spec.resources.requests:
        from_limits = {
            name: limit
            for name, limit in spec.resources.limits.items()
            if not (name in (CPU, MEMORY) and any(name in container.amounts for container in containers))
        }
        pod_level = fine("spec.resources", from_limits | spec.resources.requests)
    return pod_total(containers, pod_level, fine("spec.overhead", spec.overhead)).merge(_ONE_POD)


def _limits(spec: PodSpec) -> Resources:
    containers = [
        Container(amounts(f"container {each.name}", each.resources.limits, in_thousandths), is_init, is_sidecar)
        for each, is_init, is_sidecar in _containers(spec)
    ]
    pod_level = amounts("spec.resources", spec.resources.limits, in_thousandths)
    if not spec.overhead:
        return pod_total(containers, pod_level)
    limited = {name for each in containers for name in each.amounts} | {*pod_level}
    return pod_total(containers, pod_level, in_thousandths(spec.overhead).only(limited))


def likely_meant(resource: str, quantity: Quantity) -> str | None:
    """`cpu: 10Mi` for 10m, and `memory: 400m` (0.4 bytes) for 400Mi. Nobody means ten million cores."""
    if resource == CPU and (typo := _CPU_IN_BYTES.fullmatch(str(quantity))):
        return typo[1] + ("m" if typo[2].startswith("M") else "")
    if str(quantity).endswith("m") and is_bytes(resource) and 0 < parse_quantity(quantity) < 1000:
        return str(quantity).removesuffix("m") + "Mi"
    return None


def _unit_typos(spec: PodSpec) -> Iterator[UnitTypo]:
    def corrected(quantities: Quantities) -> Quantities:
        return {name: likely_meant(name, quantity) or quantity for name, quantity in quantities.items()}

    seen = set()
    for needs in [each.resources for each in spec.init_containers + spec.containers] + [spec.resources]:
        for name, quantity in (needs.limits | needs.requests).items():
            if name not in seen and (meant := likely_meant(name, quantity)):
                seen.add(name)
                yield UnitTypo(name, str(quantity), meant, _requests(spec, respell=corrected).amount(name))


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    for container, is_init, is_sidecar in _containers(spec):
        for port in container.ports if is_sidecar or not is_init else ():
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                yield HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)


def _pod_term(term: AffinityTerm) -> PodAffinityTerm:
    return PodAffinityTerm(
        term.topology_key, selector_of(term.label_selector), term.namespaces, selector_of(term.namespace_selector)
    )


def _looks_across_namespaces(term: AffinityTerm) -> bool:
    return bool(term.namespaces) or term.namespace_selector is not None


def _spread(spec: PodSpec) -> Iterator[TopologySpreadConstraint]:
    for rule in spec.topology_spread_constraints:
        if rule.when_unsatisfiable == "DoNotSchedule":
            yield TopologySpreadConstraint(
                topology_key=rule.topology_key,
                max_skew=rule.max_skew,
                selector=selector_of(rule.label_selector),
                match_label_keys=rule.match_label_keys,
                min_domains=rule.min_domains,
                honors_affinity=rule.node_affinity_policy != "Ignore",
                honors_taints=rule.node_taints_policy == "Honor",
            )


def _disks(volume: PodVolume) -> Iterator[InlineDisk]:
    if disk := volume.aws_elastic_block_store:
        yield InlineDisk("kubernetes.io/aws-ebs", disk.volume_id, disk.read_only)
    if disk := volume.gce_persistent_disk:
        yield InlineDisk("kubernetes.io/gce-pd", disk.pd_name, disk.read_only)
    if disk := volume.iscsi:
        yield InlineDisk("kubernetes.io/iscsi", disk.iqn, disk.read_only)
    if disk := volume.rbd:
        yield InlineDisk("kubernetes.io/rbd", f"{disk.pool}/{disk.image}", disk.read_only, disk.monitors)
