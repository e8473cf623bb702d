from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from capacity import site
from capacity.cluster.dra import Device
from capacity.cluster.nodes import NEW_NODE, Node
from capacity.cluster.pods import FINISHED, Pod
from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import ClusterWarning
from capacity.errors import InputError
from capacity.kube.autoscalers import STATUS_NAME
from capacity.kube.dra.slices import current_devices
from capacity.kube.meta import Decoder
from capacity.kube.owners import OwnerObject, WireNamed, read_owner
from capacity.kube.pods import PodReader
from capacity.kube.registry import API_RESOURCES, ApiResource
from capacity.kube.runs import read_run
from capacity.memo import NO_MEMO, Memo
from capacity.sources import queued_workloads
from capacity.sources.owners import OwnerResolver
from capacity.sources.release_defaults import with_release_defaults
from capacity.sources.runs import runs_in
from capacity.sources.version_skew import Release, skew_warnings

_decode_named = Decoder(WireNamed)
_ByNamespace = dict[str, dict[str, Any]]  # And then by name.


class _InOrder:
    """One kind's objects by namespace and name. A reader gives None for one that is of no interest."""

    def __init__(self, found: _ByNamespace) -> None:
        self._names: dict[str, list[str]] = {}
        self.values: list[Any] = []
        for namespace, named in sorted(found.items()):
            self._names[namespace] = names = sorted([name for name, value in named.items() if value is not None])
            self.values += map(named.__getitem__, names)

    @cached_property
    def _keys(self) -> list[tuple[str, str]]:
        """Only a watch needs them."""
        return [(namespace, name) for namespace, names in self._names.items() for name in names]

    def put(self, namespace: str, name: str, value: object) -> None:
        at = bisect_left(self._keys, key := (namespace, name))
        span = slice(at, at + (self._keys[at : at + 1] == [key]))
        self._keys[span], self.values[span] = ([], []) if value is None else ([key], [value])


class ObjectStore:
    """Gathers objects from any source into a Cluster. Of an object seen twice, the later copy counts."""

    def __init__(self) -> None:
        self._readers = {kind.name: kind.new_reader() for kind in API_RESOURCES}
        self._found: dict[str, _ByNamespace] = {kind.name: defaultdict(dict) for kind in API_RESOURCES}
        self._in_order: dict[str, _InOrder] = {}  # By kind, from the last time that they were sorted.
        self._owners: dict[ApiResource, dict[tuple[str, str], OwnerObject]] = defaultdict(dict)
        self._owner_labels = site.settings.owner_labels
        self._passed_over: dict[str, dict[object, ClusterWarning]] = defaultdict(dict)

    def add(self, kind: ApiResource, raws: Iterable[bytes | msgspec.Raw], version: str = "") -> None:
        read, found = self._readers[kind.name], self._found[kind.name]
        self._in_order.pop(kind.name, None)
        if kind.skip_invalid and not kind.any_version and version and version not in kind.versions:
            subject = f"{kind.resource} {version[:63]}"
            for raw in raws:
                self._pass_over(kind, raw, ClusterWarning("unknown-version", subject))
            return
        for number, raw in enumerate(raws, 1):
            try:
                metadata, value = read(raw)
                if not metadata.name:
                    raise InputError("has no metadata.name")
                if kind.is_owner:
                    key = metadata.namespace, f"{kind.kind}/{metadata.name}"
                    self._owners[kind][key] = read_owner(raw, self._owner_labels, read_run(kind.name, raw))
            except InputError as error:
                self._refuse(kind, raw, number, error)
            else:
                found[metadata.namespace if kind.namespaced else ""][metadata.name] = value

    def add_pods(self, array: bytes) -> bool:
        """A quicker way for a JSON array of nothing but pods. Says whether it was one. Its errors name no pod."""
        pods, found = self._pod_reader.array(array) or (), self._found["Pod"]
        if not all(map(attrgetter("name"), pods)):
            return False
        self._in_order.pop("Pod", None)
        for pod in pods:
            found[pod.namespace][pod.name] = pod
        return bool(pods)

    @property
    def _pod_reader(self) -> PodReader:
        reader = self._readers["Pod"]
        assert isinstance(reader, PodReader)
        return reader

    def _refuse(self, kind: ApiResource, raw: bytes | msgspec.Raw, number: int, error: InputError) -> None:
        namespace, name = _names_in(raw)
        problem = (
            f"{kind.name} {'/'.join(filter(None, (namespace, name)))}:" if name else f"{kind.name} number {number}"
        )
        if not kind.skip_invalid:
            raise InputError(f"{problem} {error}") from None
        if kind.name != "ConfigMap" or name == STATUS_NAME:
            notice = ClusterWarning(
                "malformed", f"{problem} {error}"[:500], namespaces=(namespace,) if namespace else ()
            )
            self._pass_over(kind, raw, notice)

    def _pass_over(self, kind: ApiResource, raw: bytes | msgspec.Raw, notice: ClusterWarning) -> None:
        names = _names_in(raw)
        self._passed_over[kind.name][names if names[1] else object()] = notice

    def apply(self, kind: ApiResource, raw: bytes | msgspec.Raw, version: str, *, is_deleted: bool) -> bool:
        """One event of a watch. Says whether anything changed that headroom reads, as a heartbeat does not."""
        metadata = _decode_named(raw).metadata
        namespace, in_order = metadata.namespace if kind.namespaced else "", self._in_order.get(kind.name)
        places: list[tuple[dict[Any, Any], object]] = [
            (self._found[kind.name][namespace], metadata.name),
            (self._owners[kind], (metadata.namespace, f"{kind.kind}/{metadata.name}")),
        ]
        if kind.skip_invalid:
            places.append((self._passed_over[kind.name], _names_in(raw)))
        before = [held.pop(key, None) for held, key in places]
        if not is_deleted:
            self.add(kind, [raw], version)
        after = [held.get(key) for held, key in places]
        if not self._found[kind.name][namespace]:
            del self._found[kind.name][namespace]
        if in_order:
            in_order.put(namespace, metadata.name, after[0])
            self._in_order[kind.name] = in_order
        # Resource maps are equal although one names a zero that the other lacks, which matters in all but a pod.
        return before != after or (kind.name != "Pod" and repr(before) != repr(after))

    def forget_unused(self) -> None:
        """The reader remembers what pods share, which would grow for as long as the store lives."""
        self._pod_reader.keep_only(pod for named in self._found["Pod"].values() for pod in named.values())

    def forget(self, kind: ApiResource) -> None:
        self._found[kind.name].clear()
        self._in_order.pop(kind.name, None)
        self._owners.pop(kind, None)
        self._passed_over.pop(kind.name, None)

    def has(self, kind_name: str) -> bool:
        return bool(self._found[kind_name])

    def cluster(
        self,
        taken_at: datetime,
        *,
        release: Release | None = None,
        unreadable_kinds: Iterable[str] = (),
        missing_kinds: Iterable[str] = (),
        notices: Iterable[ClusterWarning] = (),
        with_devices: bool = True,
        memo: Memo = NO_MEMO,
    ) -> ClusterState:
        fields: dict[str, Any] = defaultdict(tuple)
        for kind in (kind for kind in API_RESOURCES if kind.field):
            fields[kind.field] += self._kept(kind.name)
        pods, on_node = fields.pop("pods"), defaultdict(list)
        slices = fields.pop("device_slices")
        for device in current_devices(slices if with_devices else ()):
            on_node[device.node].append(device)
        fields["nodes"] = tuple(_completed(node, on_node.get(node.name, ()), taken_at) for node in fields["nodes"])
        statuses = fields.pop("autoscaler_statuses")
        fields["node_groups"] = tuple(group for status in statuses for group in status.groups)
        fields["autoscaler_is_starting"] = any(status.starting for status in statuses)
        # In a fixed order, so that the order in which objects came makes no difference.
        owners = {key: each for kind in API_RESOURCES for key, each in sorted(self._owners.get(kind, {}).items())}
        resolver = OwnerResolver(owners, pods, self._owner_labels, memo)
        self._in_order["Pod"].values = resolver.pods()  # So that next time they are the same objects.
        pods = self._kept("Pod")
        unusual = [pod for pod in pods if pod.protected_until or pod.phase in FINISHED]
        if any(pod.protected_until for pod in unusual):
            pods = tuple([_as_of(taken_at, pod) for pod in pods])
        finished = Counter([pod.namespace for pod in unusual if pod.finished])
        groups = (each.group for kind in queued_workloads.POD_GROUPS for each in self._kept(kind))
        cluster = ClusterState(
            taken_at=taken_at,
            pods=tuple([pod for pod in pods if not pod.finished]) if finished else pods,
            finished_pods=dict(finished),
            runs=runs_in(owners, pods, resolver, groups, memo),
            multi_node_devices=tuple(on_node[""]),
            unreadable_kinds=(*unreadable_kinds, *(name for name in self._found if self._passed_over.get(name))),
            missing_kinds=tuple(missing_kinds),
            notices=(*notices, *self._notices(), *skew_warnings(release)),
            **fields,
        )
        cluster = with_release_defaults(cluster, release)
        cluster = queued_workloads.with_queued_work(cluster, {k: self._kept(k) for k in queued_workloads.KINDS})
        return replace(cluster, queued_workloads=tuple(map(resolver.queued, cluster.queued_workloads)))

    def _kept(self, kind_name: str) -> tuple[Any, ...]:
        if kind_name not in self._in_order:
            self._in_order[kind_name] = _InOrder(self._found[kind_name])
        return tuple(self._in_order[kind_name].values)

    def _notices(self) -> Iterator[ClusterWarning]:
        """One for each kind and cause, with the same example in whatever order they came."""
        for notices in (self._passed_over[name].values() for name in self._found):
            for code, count in Counter(each.code for each in notices).items():
                example = min((each for each in notices if each.code == code), key=attrgetter("subject"))
                yield replace(example, count=count)


def _as_of(now: datetime, pod: Pod) -> Pod:
    return replace(pod, do_not_disrupt=True) if pod.protected_until and pod.protected_until > now else pod


def _completed(node: Node, devices: Sequence[Device], now: datetime) -> Node:
    """The same object if it can be, which is quick to compare with the last snapshot's."""
    is_new = node.created is not None and abs(now - node.created) < NEW_NODE
    return replace(node, devices=tuple(devices), is_new=is_new) if devices or is_new else node


def _names_in(raw: bytes | msgspec.Raw) -> tuple[str, str]:
    match msgspec.json.decode(raw):
        case {"metadata": {"name": str(name), "namespace": str(namespace)}}:
            return namespace[:63], name[:253]
        case {"metadata": {"name": str(name)}}:
            return "", name[:253]
    return "", ""
