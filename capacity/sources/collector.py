from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from capacity.cluster.notices import Notice
from capacity.cluster.snapshot import Cluster
from capacity.errors import InputError
from capacity.sources.kinds import KINDS, Kind
from capacity.sources.kinds.devices import current_devices


class Collector:
    """Gathers objects from any source into a Cluster. Of an object seen twice, the later copy counts."""

    def __init__(self) -> None:
        self._readers = {kind.name: kind.new_reader() for kind in KINDS}
        self._found: dict[str, dict[tuple[str, str], Any]] = {kind.name: {} for kind in KINDS}

    def add(self, kind: Kind, raws: Iterable[bytes | msgspec.Raw]) -> None:
        read, found = self._readers[kind.name], self._found[kind.name]
        for number, raw in enumerate(raws, 1):
            try:
                metadata, value = read(raw)
            except InputError as error:
                raise InputError(f"{kind.name} {_name_in(raw)}: {error}") from None
            if not metadata.name:
                raise InputError(f"{kind.name} number {number} has no metadata.name")
            found[metadata.namespace if kind.namespaced else "", metadata.name] = value

    def forget(self, kind: Kind) -> None:
        self._found[kind.name].clear()

    def has(self, kind_name: str) -> bool:
        return bool(self._found[kind_name])

    def cluster(
        self,
        taken_at: datetime,
        *,
        forbidden: Iterable[str] = (),
        absent: Iterable[str] = (),
        notices: Iterable[Notice] = (),
    ) -> Cluster:
        fields: dict[str, Any] = {}
        for kind in KINDS:
            found = self._found[kind.name]
            fields[kind.field] = tuple(found[key] for key in sorted(found))
        pods, on_node = fields.pop("pods"), defaultdict(list)
        for device in current_devices(fields.pop("device_slices")):
            on_node[device.node].append(device)
        fields["nodes"] = tuple(replace(node, devices=tuple(on_node[node.name])) for node in fields["nodes"])
        return Cluster(
            taken_at=taken_at,
            pods=tuple(pod for pod in pods if not pod.finished),
            finished_pods=dict(Counter(pod.namespace for pod in pods if pod.finished)),
            roaming_devices=tuple(on_node[""]),
            forbidden=tuple(forbidden),
            absent=tuple(absent),
            notices=tuple(notices),
            **fields,
        )


def _name_in(raw: bytes | msgspec.Raw) -> str:
    match msgspec.json.decode(raw):
        case {"metadata": {"name": str(name), "namespace": str(namespace)}}:
            return f"{namespace[:63]}/{name[:253]}"
        case {"metadata": {"name": str(name)}}:
            return name[:253]
    return "without a name"
