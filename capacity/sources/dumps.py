"""Saved output of kubectl, or of the API server itself."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from capacity.cluster.state import ClusterState
from capacity.cluster.warnings import EXAMPLES, ClusterWarning
from capacity.errors import InputError, letters_of, quoted
from capacity.kube.documents import read_documents
from capacity.kube.json_limits import MAX_OBJECT_BYTES, MAX_OBJECTS, TOO_MANY
from capacity.kube.meta import Decoder, Wire
from capacity.kube.registry import API_RESOURCES, RESOURCE_OF_KIND, resource_of
from capacity.progress import report_progress
from capacity.resources.names import PODS
from capacity.sources.archives import ArchiveReader, is_archive, is_dump_file
from capacity.sources.long_lists import short_lists
from capacity.sources.store import ObjectStore
from capacity.sources.version_skew import kubelet_versions, newest_release

DUMP_COMMAND = "kubectl get nodes,pods,namespaces,resourcequotas,limitranges,pdb,pvc,pv,storageclasses -A -o json"

# kubectl starts every object this way, which saves a pass over it just to learn its kind.
_USUAL_START = re.compile(rb'\{\s*"apiVersion"\s*:\s*"([\w./-]+)"\s*,\s*"kind"\s*:\s*"(\w+)"')
_ARRAY_START = re.compile(rb"\s*\[")
_OBJECT_START = re.compile(rb"\s*\{")
_BUILT_IN_NAMESPACES = {"default", "kube-public", "kube-node-lease"}
# An unreadable file with this in it is a damaged part of the dump, and no stray file.
_PART_OF_A_DUMP = re.compile(
    rb"""\bkind"?\s*:\s*["']?(?:List|Status|(?:%s)(?:List)?)\b|\A\W*apiVersion\W+v1\W+items\b"""
    rb"|\A(?:\x1f\x8b|\xff\xfe|\xfe\xff)"  # Gzip and UTF-16, which this pattern cannot see into.
    % "|".join(kind.name for kind in API_RESOURCES if not kind.skip_invalid).encode()
)


class _File(NamedTuple):
    name: str
    data: bytes
    found: bool = False  # In a folder or an archive, where other files lie too.
    is_piece: bool = False  # If anything is wrong with it, the whole file is read again.


class _Paging(Wire, frozen=True):
    more: str = field(name="continue", default="")


class _Envelope(Wire, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: _Paging = _Paging()
    items: list[Raw] | None = None
    message: Raw = Raw()


# Unknown kinds are passed over, so a mistyped `kind: pod` in an edited dump would be lost in silence.
_KIND_BY_LETTERS = {letters_of(name): name for name, kind in RESOURCE_OF_KIND.items() if not kind.skip_invalid}
_decode_envelope = Decoder(_Envelope)
_decode_array = msgspec.json.Decoder(list[Raw]).decode


def read_dumps(paths: Iterable[str], taken_at: datetime) -> ClusterState:
    """Read files, archives, folders and `-` (standard input) as one cluster."""
    paths = list(paths)
    # Only the whole file tells whether something is wrong, and on which line.
    with suppress(InputError, OSError, UnicodeDecodeError, RecursionError):
        if all(path != "-" and Path(path).is_file() for path in paths):
            return _cluster_in((piece for path in paths for piece in _pieces(path)), taken_at, None)
    return _cluster_in((file for path in paths for file in _files(path)), taken_at, None)


def parse_dumps(files: Iterable[tuple[str, bytes]], taken_at: datetime, most_bytes: int | None = None) -> ClusterState:
    """Read named contents as one cluster."""
    return _cluster_in((_File(name, data) for name, data in files), taken_at, most_bytes)


def _cluster_in(files: Iterable[_File], taken_at: datetime, most_bytes: int | None) -> ClusterState:
    collector, names = ObjectStore(), []
    unfinished: dict[str, bool] = {}
    kubelets: set[str] = set()
    strays: set[str] = set()
    counted = count(1)
    for file in _unpacked(files, ArchiveReader(most_bytes)):
        names.append(file.name)
        try:
            if not (file.is_piece and collector.add_pods(file.data)):
                unfinished |= _collect(file, collector, kubelets, strays, most_bytes, counted)
        except InputError as error:
            if not file.found or _PART_OF_A_DUMP.search(file.data):
                raise InputError(f"{file.name}: {error}") from None
            strays.add(file.name)
        del file  # Its bytes would otherwise stay while the cluster is put together.
    if not collector.has("Node"):
        shown = ", ".join(names[:EXAMPLES]) + (", …" if len(names) > EXAMPLES else "")
        raise InputError(f"{shown}: no nodes in this dump; make one with: {DUMP_COMMAND}")
    cluster = collector.cluster(
        taken_at,
        release=newest_release(kubelets),
        missing_kinds=[kind.name for kind in API_RESOURCES if not collector.has(kind.name)],
    )
    notices = [ClusterWarning("partial-list", kind) for kind, more in unfinished.items() if more]
    if strays:
        examples = ", ".join(repr(name[-200:])[1:-1] for name in sorted(strays)[:EXAMPLES])
        notices.append(ClusterWarning("stray-files", examples, len(strays)))
    return replace(cluster, notices=(*cluster.notices, *notices, *_missing_pods(cluster)))


def read_file(path: str) -> bytes:
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _files(path: str) -> Iterator[_File]:
    if path == "-" or not Path(path).is_dir():
        yield _named(path)
        return
    files = sorted(file for file in Path(path).rglob("*") if is_dump_file(file.relative_to(path)) and file.is_file())
    if not files:
        raise InputError(f"{path}: no .json or .yaml files in this folder; make one with: {DUMP_COMMAND}")
    yield from (_named(str(file), found=True) for file in files)


def _pieces(path: str) -> Iterator[_File]:
    report_progress(f"Reading {path}")
    with Path(path).open("rb") as file:
        yield from map(partial(_File, path, is_piece=True), short_lists(file))


def _named(path: str, *, found: bool = False) -> _File:
    name = "standard input" if path == "-" else path
    report_progress(f"Reading {name}")
    return _File(name, read_file(path), found)


def _unpacked(files: Iterable[_File], archives: ArchiveReader) -> Iterator[_File]:
    for file in files:
        try:
            members = archives.dump_files(file.data) if is_archive(file.data) else None
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from None
        if members is None:
            yield file
        elif members:
            yield from (_File(f"{file.name}/{name}", data, found=True) for name, data in members)
        else:
            raise InputError(f"{file.name}: no .json or .yaml files in this archive; make one with: {DUMP_COMMAND}")


def _collect(
    file: _File,
    collector: ObjectStore,
    kubelets: set[str],
    strays: set[str],
    most_bytes: int | None,
    counted: Iterator[int],
) -> dict[str, bool]:
    """Add a file's objects. Returns, for each kind of list in it, whether its last page points to another."""
    by_kind: dict[tuple[str, str], list[bytes | Raw]] = defaultdict(list)
    by_start: dict[bytes, list[bytes | Raw]] = {}  # The same lists, by the first bytes of their objects.
    unfinished: dict[str, bool] = {}

    # `sort` refers to itself, so all that it names would stay, dump included, until garbage is next collected.
    name, is_found = file.name, file.found

    def foreign(problem: str) -> None:
        if not is_found:
            raise InputError(f"{problem}; make a dump with: {DUMP_COMMAND}")
        strays.add(name)

    def sort(raw: bytes | Raw, kind: str = "", api_version: str = "") -> None:
        if most_bytes and next(counted) > MAX_OBJECTS:
            raise InputError(TOO_MANY)
        # Only a Raw is known to be one whole value; bytes may be cut off, or the first of several documents.
        usual = _USUAL_START.match(raw) if isinstance(raw, Raw) else None
        if usual and (alike := by_start.get(usual[0])) and len(raw) <= MAX_OBJECT_BYTES:
            alike.append(raw)
            return
        if usual and not usual[2].endswith((b"List", b"Status")):
            api_version, kind = usual[1].decode(), usual[2].decode()
        elif _ARRAY_START.match(raw):
            for item in _decode_array(raw):
                sort(item)
            return
        elif not _OBJECT_START.match(raw):
            foreign("not Kubernetes objects as JSON or YAML")
            return
        else:
            envelope = _decode_envelope(raw)
            api_version, kind = envelope.api_version or api_version, envelope.kind or kind
            if kind == "Status":
                raise InputError(f"holds an error from the API server: {bytes(envelope.message).decode()[:300]}")
            if envelope.items is not None:
                unfinished[kind] = bool(envelope.metadata.more)
                for item in envelope.items:
                    sort(item, kind.removesuffix("List"), api_version)
                return
        if most_bytes and len(raw) > MAX_OBJECT_BYTES and (not kind or kind in RESOURCE_OF_KIND):
            raise InputError(f"holds an object that is larger than the limit of {MAX_OBJECT_BYTES // 2**20} MiB")
        if not (kind := kind or _evident_kind(raw)):
            foreign("holds an object with no `kind`")
            return
        if kind not in RESOURCE_OF_KIND and (meant := _KIND_BY_LETTERS.get(letters_of(kind))):
            raise InputError(f"holds an object of kind {quoted(kind)}; did you mean {meant!r}?")
        if resource := resource_of(api_version, kind):
            (alike := by_kind[resource.name, api_version.rpartition("/")[2]]).append(raw)
            if usual:
                by_start[usual[0]] = alike

    def read(raw: bytes | Raw) -> None:
        sort(raw)
        for (kind, version), raws in by_kind.items():
            collector.add(RESOURCE_OF_KIND[kind], raws, version)
            if kind == "Node":
                kubelets.update(kubelet_versions(raws))
        by_kind.clear()
        by_start.clear()

    if not read_documents(file.data, read, most_bytes):
        foreign("the file is empty")
    return unfinished


def _evident_kind(raw: bytes | Raw) -> str:
    """Go's typed clients drop `kind`, so tools such as OpenShift Insights save objects without it."""
    match msgspec.json.decode(raw):
        case {"metadata": {"name": _}, "status": {"allocatable": {"cpu": _}} | {"capacity": {"cpu": _}}}:
            return "Node"
        case {"metadata": {"name": _}, "spec": {"containers": list()}}:
            return "Pod"
    return ""


def _missing_pods(cluster: ClusterState) -> Iterator[ClusterWarning]:
    with_pods = cluster.namespaces_with_pods
    if not with_pods:
        yield ClusterWarning("no-pods")
        return
    in_use = {
        quota.namespace
        for quota in cluster.quotas
        if any(line.used and (line.resource != PODS or line.key == PODS) for line in quota.lines)
    }
    # Without -A, kubectl gives one namespace; `cluster-info dump` gives kube-system and default.
    narrow = len(with_pods) == 1 or with_pods == {"default", "kube-system"}
    listed = {namespace.name for namespace in cluster.namespaces} - _BUILT_IN_NAMESPACES
    missing = (in_use | listed if narrow else in_use) - with_pods
    if missing or (narrow and "kube-system" not in listed):
        yield ClusterWarning("partial-pods", count=len(missing), namespaces=tuple(sorted(missing)[:EXAMPLES]))
