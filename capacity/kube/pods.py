from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from operator import attrgetter
from sys import intern
from typing import Any, Literal

import msgspec
from msgspec import field
from msgspec.structs import astuple, force_setattr, replace

from capacity import site
from capacity.cluster.dra import ClaimRef
from capacity.cluster.pods import FINISHED, HamiAllocation, Pod, PodShape
from capacity.errors import InputError
from capacity.kube import kai
from capacity.kube.autoscalers import protected_until
from capacity.kube.card_annotations import CardAnnotations, with_card_selector
from capacity.kube.meta import Condition, Decoder, Metadata, Name, Time, Wire
from capacity.kube.podspec import ContainerStatus, PodClaim, PodSpec
from capacity.kube.shapes import device_claims, shape_of, while_resizing
from capacity.resources import Resources


class Owner(Wire, frozen=True):
    kind: Name = ""
    name: Name = ""
    controller: bool = False


class PodAnnotations(CardAnnotations, frozen=True):
    mirror: str = field(name="kubernetes.io/config.mirror", default="")
    hami: str = field(name="hami.io/vgpu-devices-allocated", default="")
    vgpus: str = field(name="volcano.sh/vgpu-ids-new", default="")
    do_not_disrupt: str = field(name="karpenter.sh/do-not-disrupt", default="")
    do_not_evict: str = field(name="karpenter.sh/do-not-evict", default="")
    safe_to_evict: str = field(name="cluster-autoscaler.kubernetes.io/safe-to-evict", default="")
    group: str = field(name="scheduling.k8s.io/group-name", default="")
    kai_group: str = field(name="pod-group-name", default="")
    gpu_fraction: str = field(name=kai.FRACTION, default="")
    gpu_memory: str = field(name=kai.MEMORY, default="")
    gpu_devices: str = field(name=kai.DEVICES, default="")


class PodMetadata(Metadata, frozen=True):
    creation_timestamp: Time | None = None
    owner_references: tuple[Owner, ...] = ()
    annotations: PodAnnotations = PodAnnotations()


class PodStatus(Wire, frozen=True):
    phase: Name = "Pending"
    start_time: Time | None = None
    nominated_node_name: Name = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None


class WirePod(Wire, frozen=True):
    metadata: PodMetadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)


class _NamedVolume(Wire, frozen=True):
    name: str = ""
    ephemeral: Wire | None = None


class _Volumes(Wire, frozen=True):
    volumes: tuple[_NamedVolume, ...] = ()


class _PodVolumes(Wire, frozen=True):
    spec: _Volumes


class _Variable(Wire, frozen=True):
    name: str = ""
    value: Any = ""


class _Environment(Wire, frozen=True):
    env: tuple[_Variable, ...] = ()


class _Environments(Wire, frozen=True):
    containers: tuple[_Environment, ...] = ()


class _PodEnvironments(Wire, frozen=True):
    spec: _Environments = _Environments()


class _PodResources(Wire, frozen=True):
    status: ContainerStatus = ContainerStatus()


class _Termination(Wire, frozen=True):
    finished_at: Time | None = None


class _ContainerState(Wire, frozen=True):
    terminated: _Termination = _Termination()


class _EndedContainer(Wire, frozen=True):
    state: _ContainerState = _ContainerState()


class _Transition(Wire, frozen=True):
    last_transition_time: Time | None = None


class _EndedStatus(Wire, frozen=True):
    start_time: Time | None = None
    conditions: tuple[_Transition, ...] = ()
    container_statuses: tuple[_EndedContainer, ...] = ()


class _EndedPod(Wire, frozen=True):
    metadata: PodMetadata
    status: _EndedStatus


_decode_volumes, _decode_resources, _decode_ended = Decoder(_PodVolumes), Decoder(_PodResources), Decoder(_EndedPod)
_decode_environments = Decoder(_PodEnvironments)
_encode = msgspec.json.Encoder().encode
_encode_shape = msgspec.json.Encoder(enc_hook=Resources.amounts).encode
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_is_ephemeral = attrgetter("ephemeral")
_Text = bytes | msgspec.Raw


@cache
def _wire_pod(keys: tuple[str, ...]) -> Any:
    """Reads these annotations too, as the last fields. To decode them all would slow every pod down."""
    extra = [(f"extra_{number}", str, field(name=key, default="")) for number, key in enumerate(keys)]
    marks = msgspec.defstruct("Marks", extra, bases=(PodAnnotations,), frozen=True)
    metadata = msgspec.defstruct("Meta", [("annotations", marks, marks())], bases=(PodMetadata,), frozen=True)
    return msgspec.defstruct("Whole", [("metadata", metadata)], bases=(WirePod,), frozen=True)


class _SecondLook(msgspec.Struct, gc=False):
    """Gives a pod's text, which few pods need."""

    texts: Callable[[], Sequence[_Text]]
    at: int
    was_taken: bool = False

    def __call__(self) -> _Text:
        self.was_taken = True
        return self.texts()[self.at]


class PodReader:
    """Reads one cluster's pods. This is the hot path: each distinct spec is worked out once, and then shared."""

    def __init__(self) -> None:
        self._shapes: dict[bytes, tuple[PodShape, bool]] = {}
        self._distinct: dict[bytes, PodShape] = {}  # By encoding, since equal maps may differ in their zeros.
        self._labels: dict[bytes, dict[str, str]] = {}
        keys = dict.fromkeys(site.settings.owner_labels)
        self._owner_keys = tuple(key for key in keys if key not in PodAnnotations.__struct_encode_fields__)
        self._decode: Decoder[WirePod] = Decoder(wire := _wire_pod(self._owner_keys))
        named = [("api_version", Literal["v1"]), ("kind", Literal["Pod"])]
        item = msgspec.defstruct("Item", named, bases=(wire,), frozen=True, kw_only=True)
        self._decode_array = msgspec.json.Decoder(list[item]).decode  # type: ignore[valid-type]
        self._no_marks = self._decode(b'{"metadata": {}}').metadata.annotations
        self._last: tuple[WirePod, Pod] | None = None  # The last pod read, if it can have replicas.

    def keep_only(self, pods: Iterable[Pod]) -> None:
        """Forget the shapes and labels that none of these has."""
        used = {id(part) for pod in pods for part in (pod.shape, pod.labels)}
        self._shapes, self._last = {}, None
        self._distinct = {key: shape for key, shape in self._distinct.items() if id(shape) in used}
        self._labels = {key: labels for key, labels in self._labels.items() if id(labels) in used}

    def __call__(self, raw: _Text) -> tuple[Metadata, Pod]:
        [pod] = self._pods([self._decode(raw)], lambda: (raw,))
        return Metadata(pod.name, pod.namespace), pod

    def array(self, text: bytes) -> list[Pod] | None:
        """In one pass over the text, where splitting it would take a second. None unless all are plainly pods."""
        try:
            wires = self._decode_array(text)
        except msgspec.DecodeError:
            return None
        return self._pods(wires, cache(lambda: _split(text)))

    def _pods(self, wires: Iterable[WirePod], texts: Callable[[], Sequence[_Text]]) -> list[Pod]:
        """A list has a workload's replicas one after the other, and most differ only in name, node and times."""
        pods: list[Pod] = []
        last = self._last
        for wire in wires:
            metadata, spec, status = wire.metadata, wire.spec, wire.status
            name, node, created, started = metadata.name, spec.node_name, metadata.creation_timestamp, status.start_time
            # Without these fields replicas compare equal, and pods on different nodes share a shape.
            force_setattr(metadata, "name", "")
            force_setattr(spec, "node_name", "")
            force_setattr(metadata, "creation_timestamp", None)
            force_setattr(status, "start_time", None)
            if node and last and last[0] == wire:
                pod = replace(last[1], name=name, node=intern(node), created=created, started=started)
            else:
                pod = self._pod(wire, name, node, created, started, text := _SecondLook(texts, len(pods)))
                is_singular = text.was_taken or pod.shape.claims or metadata.annotations.do_not_disrupt
                last = self._last = (wire, pod) if node and not is_singular else None
            pods.append(pod)
        return pods

    def _pod(
        self, wire: WirePod, name: str, node: str, created: datetime | None, started: datetime | None, raw: _SecondLook
    ) -> Pod:
        metadata, spec, status, marks = wire.metadata, wire.spec, wire.status, wire.metadata.annotations
        claims = _take_claim_names(spec) if spec.volumes else ()

        unready = infeasible = False
        message = None
        for condition in status.conditions:
            if (about := condition.type) == "Ready":
                unready = condition.status != "True"
            elif about == "PodResizePending":
                infeasible = condition.reason == "Infeasible"
            elif not node and about == "PodScheduled":
                message = condition.message or None

        statuses = status.init_container_statuses + status.container_statuses if node else ()
        key = _encode((spec, statuses, infeasible))
        if (known := self._shapes.get(key)) is None:
            shape = shape_of(spec, statuses, resize_infeasible=infeasible)
            has_ephemeral = any(map(_is_ephemeral, spec.volumes))
            known = self._shapes[key] = self._distinct.setdefault(_encode_shape(shape), shape), has_ephemeral
        shape, has_ephemeral = known
        if has_ephemeral:
            volumes = _decode_volumes(raw()).spec.volumes
            claims = (*claims, *(f"{name}-{each.name}" for each in volumes if each.ephemeral))
        if claims:
            shape = replace(shape, claims=claims)
        if status.resource_claim_statuses:
            shape = replace(shape, device_claims=device_claims(spec, status.resource_claim_statuses))
        if node and (made := status.extended_resource_claim_status):
            ref = ClaimRef(made.resource_claim_name, extended=True)
            shape = replace(shape, device_claims=(*shape.device_claims, ref))
        if node and spec.resources.requests:
            shape = while_resizing(shape, spec, _decode_resources(raw()).status, infeasible=infeasible)

        owner, labels = controller_of(metadata.owner_references), metadata.labels
        pod = Pod(  # By position, which takes a third of the time.
            intern(metadata.namespace),
            name,
            shape,
            self._labels.setdefault(_encode(labels), labels),
            intern(node) if node else None,
            intern(status.phase),
            intern(_workload(owner, labels)) if owner else None,
            created,
            started,
            _ended(raw()) if status.phase in FINISHED else None,
            spec.active_deadline_seconds,
            metadata.deletion_timestamp,
            owner is not None and owner.kind in ("DaemonSet", "Node"),
            unready,
        )
        if message or status.nominated_node_name:
            pod = replace(pod, scheduler_message=message, nominated_node=status.nominated_node_name or None)
        if owner and owner.kind == "PyTorchJob":
            pod = replace(pod, is_elastic=_is_elastic(raw()))
        return self._annotated(pod, marks, spec) if marks != self._no_marks else pod

    def _annotated(self, pod: Pod, marks: PodAnnotations, spec: PodSpec) -> Pod:
        """Most pods have none of the annotations that are read."""
        held = HamiAllocation(marks.hami, len(spec.init_containers), len(spec.containers)) if marks.hami else None
        held = HamiAllocation(marks.vgpus, 0, len(spec.containers)) if marks.vgpus else held
        shape = with_card_selector(pod.shape, marks) if held or not pod.node else pod.shape  # Only then can it matter.
        if marks.gpu_fraction or marks.gpu_memory:
            asked = {kai.FRACTION: marks.gpu_fraction, kai.MEMORY: marks.gpu_memory, kai.DEVICES: marks.gpu_devices}
            with suppress(InputError):  # KAI takes such a pod for one that asks for no GPU.
                shape = kai.with_gpu_share(shape, asked)
        people = astuple(marks)[len(PodAnnotations.__struct_fields__) :]
        return replace(
            pod,
            shape=shape,
            is_daemon_or_static=pod.is_daemon_or_static or bool(marks.mirror),
            do_not_disrupt="true" in (marks.do_not_disrupt, marks.do_not_evict) or marks.safe_to_evict == "false",
            protected_until=protected_until(marks.do_not_disrupt, pod.started) if marks.do_not_disrupt else None,
            group=marks.group or marks.kai_group,
            hami=held,
            annotations=tuple([each for each in zip(self._owner_keys, people, strict=True) if each[1]]),
        )


def _take_claim_names(spec: PodSpec) -> tuple[str, ...]:
    """They leave the spec, so that the pods of a StatefulSet share the work on all the rest of it."""
    names = []
    for volume in spec.volumes:
        if claim := volume.persistent_volume_claim:
            names.append(claim.claim_name)
            force_setattr(claim, "claim_name", "")
    return tuple(names)


def _is_elastic(raw: _Text) -> bool:
    """The training operator hands an elastic policy to torchrun as a range of nodes, such as `2:4`."""
    variables = (each for container in _decode_environments(raw).spec.containers for each in container.env)
    return any(len({*str(each.value).split(":")}) > 1 for each in variables if each.name == "PET_NNODES")


def _ended(raw: _Text) -> datetime | None:
    """A pod that was evicted or refused has no container that ended, so the last that happened to it counts."""
    wire = _decode_ended(raw)
    ends = [time for each in wire.status.container_statuses if (time := each.state.terminated.finished_at)]
    changes = (*(each.last_transition_time for each in wire.status.conditions), wire.status.start_time)
    return max(ends or filter(None, changes), default=wire.metadata.creation_timestamp)


def controller_of(owners: tuple[Owner, ...]) -> Owner | None:
    for owner in owners:
        if owner.controller:
            return owner
    return owners[0] if owners else None


def _workload(owner: Owner, labels: dict[str, str]) -> str:
    """People know a Deployment by its own name, not by that of its current ReplicaSet."""
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix := f"-{labels.get('pod-template-hash')}"):
        return f"Deployment/{owner.name.removesuffix(suffix)}"
    return f"{owner.kind}/{owner.name}"
