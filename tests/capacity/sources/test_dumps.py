import gzip
import io
import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from capacity.cluster.codec import pack, unpack
from capacity.errors import InputError
from capacity.sources import long_lists
from capacity.sources.dumps import parse_dumps, read_dumps
from tests.support.objects import NOW, cluster_of, container, dump, namespace, node, obj, pod, quota, report, report_on

NODE = node("a", gpus=4, labels={"spot": "on", "tier": "1e3", "sign": "="})
PODS = [pod("p", "a", cpu="1500m", gpus=1), pod("dns", "a", cpu=1, namespace="kube-system")]
ITEMS = [NODE, *PODS]
JSON = json.dumps({"apiVersion": "v1", "items": ITEMS, "kind": "List"}, indent=4)
YAML = yaml.safe_dump(json.loads(JSON))


def raw_list(kind, items, **fields):
    bare = [{key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items]
    return json.dumps({"kind": f"{kind}List", "apiVersion": "v1", "items": bare, **fields}, indent=1)


def read(data, **options):
    return parse_dumps([("saved", data if isinstance(data, bytes) else data.encode())], NOW, **options)


LOGS = (
    "\n==== START logs for container c of pod ml/p ====\n{ not json\n==== END logs for container c of pod ml/p ====\n"
)
FORMS = {
    "json": JSON,
    "yaml": YAML,
    "raw lists in a row": raw_list("Node", [NODE]) + raw_list("Pod", PODS),
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "a bare array": json.dumps(ITEMS),
    "yaml documents": yaml.safe_dump_all(ITEMS) + "---\n",
    "yaml objects appended": "".join(map(yaml.safe_dump, ITEMS)),
    "yaml lists appended": "".join(yaml.safe_dump(json.loads(dump(item))) for item in ITEMS),
    "yaml appended to a list, with boms": "\ufeff".join(map(yaml.safe_dump, [json.loads(dump(NODE)), *PODS])),
    "older kubectl's closing line": JSON + LOGS + "Cluster info dumped to standard output\n",
    "yaml with that closing line": YAML + "Cluster info dumped to standard output\n",
    "no kinds": json.dumps(json.loads(raw_list("", ITEMS))["items"]),
    "gzip": gzip.compress(JSON.encode()),
    "bom and crlf": "\ufeff" + JSON.replace("\n", "\r\n"),
    "yaml with bom and crlf": "\ufeff" + YAML.replace("\n", "\r\n"),
    "utf-16": JSON.encode("utf-16"),
    "utf-16 yaml, gzipped": gzip.compress(YAML.encode("utf-16")),
    "warnings on top": "Warning: v1 Endpoints is deprecated\r\nWarning: so: is this\r\n" + JSON,
    "warnings on top of yaml": "Warning: a: b\nE0102 15:04:05.000000 1 memcache.go:1] no\n" + YAML,
    "warnings between documents": raw_list("Node", [NODE]) + "\nWarning: x\n" + raw_list("Pod", PODS),
    "cluster-info dump with logs": raw_list("Node", [NODE]) + raw_list("Pod", PODS) + LOGS + raw_list("Event", []),
    "in a code fence": f"```json\n{JSON}\n```\n",
    "yaml in a code fence": f"```yaml\n{YAML}```",
    "everything twice": JSON + JSON,
    "json documents between dashes": "\n---\n".join(map(json.dumps, ITEMS)),
    "other kinds": dump(*ITEMS, obj("Service", "s", "ml", spec=7), obj("Node", "disk", version="longhorn.io/v1beta2")),
    "numbers as quantities": JSON.replace('"1500m"', "1.5").replace('"110"', "110"),
    "null fields": JSON.replace('"ports": []', '"ports": null').replace('"taints": []', '"taints": null'),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_cluster(data):
    cluster = read(data)
    assert cluster == cluster_of(*ITEMS)
    assert report_on(cluster)["totals"]["requested"]["cpu"] == 2.5


def test_a_folder_and_several_paths(tmp_path):
    (tmp_path / "dump/ml/p").mkdir(parents=True)
    (tmp_path / "dump/nodes.json").write_text(raw_list("Node", [NODE]))
    (tmp_path / "dump/ml/pods.yaml.gz").write_bytes(gzip.compress(yaml.safe_dump(PODS[0]).encode()))
    (tmp_path / "dump/ml/p/logs.txt").write_text("{{{")
    (tmp_path / "dump/._nodes.json").write_bytes(b"\0\5")
    (tmp_path / "more").write_bytes(dump(PODS[1]))
    assert read_dumps([str(tmp_path / "dump"), str(tmp_path / "more")], NOW) == cluster_of(*ITEMS)


def test_a_number_beyond_64_bits_is_capped_like_any_quantity():
    assert read(JSON.replace('"1500m"', str(10**30))).pods[1].shape.requests["cpu"] == (2**63 - 1) * 1000


def test_yaml_anchors_and_merges():
    text = (
        "kind: Node\nmetadata: {name: a}\nstatus: {capacity: &all {cpu: 4, pods: 9}, allocatable: {<<: *all, cpu: 3}}"
    )
    assert read(text).nodes[0].allocatable.numbers() == {"cpu": 3, "pods": 9}


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefghij", "bcdefghijk", strict=True)
)
BAD = {
    "empty": (b"", "empty.*kubectl get"),
    "blank": (" \n", "empty"),
    "cut-off json": (JSON[:900], r"line \d+, column \d+: the JSON is cut off"),
    "a cut-off second document": (JSON + JSON[:900], "cut off"),
    "cut-off gzip": (gzip.compress(JSON.encode())[:-20], "gzip data is cut off"),
    "cut-off yaml": (YAML[: YAML.rindex("  status:")], "cut off"),
    "broken json": (JSON.replace('"a",', '"a"', 1), r"line 9, column \d+: not valid JSON"),
    "broken yaml": ("items:\n- a: [\n- b", "line 3: not valid YAML"),
    "a key twice": (
        "kind: Node\nstatus:\n  capacity: {cpu: 1}\n  capacity: {cpu: 2}",
        "line 4: 'capacity' is given twice",
    ),
    "appended in another order": (
        "apiVersion: v1\nkind: Node\nkind: Pod\napiVersion: v1",
        "line 3: 'kind' is given twice",
    ),
    "a cut-off list before another": (YAML[: YAML.rindex("  status:")] + YAML, "cut off"),
    "a table": ("NAME STATUS\na Ready\n", "not Kubernetes objects.*kubectl get"),
    "a picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not JSON or YAML"),
    "foreign json": ('{"name": "left-pad"}', "no `kind`"),
    "an api error": ('{"kind": "Status", "message": "pods is forbidden"}', "pods is forbidden"),
    "no nodes": (dump(*PODS), "no nodes.*kubectl get nodes,pods"),
    "a bad quantity": (dump(NODE, pod("p", cpu="2cores")), "Pod ml/p: container main: cpu: '2cores' is not a quantity"),
    "a negative quantity": (dump(node("n", memory="-1Gi")), "Node n: status.capacity: memory: '-1Gi' is negative"),
    "a bad quota": (dump(NODE, quota({"cpu": "lots"})), "ResourceQuota ml/quota: spec.hard: cpu: 'lots'"),
    "a wrong type": (dump(NODE, pod("p", tolerations="all")), "Pod ml/p: spec.tolerations: Expected array"),
    "no name": (dump(NODE, obj("Pod", "")), "Pod number 1 has no metadata.name"),
    "a mistyped kind": (dump(NODE, obj("pod ", "p")), "did you mean 'Pod'"),
    "an accent in a kind": (dump(NODE, obj("P\xf3d", "p")), "did you mean 'Pod'"),
    "no-break spaces after keys": (YAML.replace(": ", ":\xa0"), "line 1 has a no-break space"),
    "no-break spaces as indent": (
        "kind: Node\nmetadata: {name: a}\nspec:\n\xa0\xa0unschedulable: true",
        "line 4.*no-break",
    ),
    "a comment in json": ("// saved today\n" + JSON, "line 1 has a // comment"),
    "deep json": ('{"items":' + "[" * 100_000, "nested too deeply"),
    "deep yaml": ("a: " + "[" * 100_000, "nest(ed|ing)"),
    "a yaml bomb": (BOMB, "aliases expand"),
}


@pytest.mark.parametrize(("data", "message"), BAD.values(), ids=BAD)
def test_bad_input_names_the_cause_and_the_file(data, message):
    with pytest.raises(InputError, match=f"^saved: .*{message}"):
        read(data)


def test_the_size_limit_counts_what_gzip_expands_to():
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        read(gzip.compress(b" " * 2**21), most_bytes=2**20)


@given(st.sampled_from([JSON, YAML]), st.integers(0, 2000), st.binary(max_size=4), st.integers(0, 30))
def test_damage_is_an_input_error_or_still_a_cluster(text, at, junk, cut):
    data = text.encode()
    try:
        cluster = read(data[:at] + junk + data[at + cut :])
    except InputError:
        return
    assert report_on(cluster)["totals"]["nodes"] >= 1


@pytest.mark.parametrize(
    ("items", "codes"),
    [
        (PODS, []),
        ([], ["no-pods"]),
        (PODS[:1], ["partial-pods"]),
        ([PODS[1], pod("p", "a", namespace="default")], ["partial-pods"]),
        ([PODS[1], namespace("kube-system"), namespace("default")], []),
        ([PODS[1], namespace("kube-system"), namespace("ml")], ["partial-pods"]),
        ([*PODS, namespace("idle")], []),
        ([*PODS, quota({"cpu": "9"}, {"cpu": "2"}, namespace="busy")], ["partial-pods"]),
    ],
)
def test_warnings_about_missing_pods(items, codes):
    assert [warning["code"] for warning in report(NODE, *items)["warnings"]] == codes


def test_a_list_that_stops_at_a_page_warns():
    first, last = raw_list("Pod", PODS, metadata={"continue": "token"}), raw_list("Pod", [])
    assert [notice.code for notice in read(raw_list("Node", [NODE]) + first).notices] == ["partial-list"]
    assert read(raw_list("Node", [NODE]) + first + last).notices == ()


def test_a_packed_cluster_comes_back_whole_and_without_secrets():
    secret = container(env=[{"name": "KEY", "value": "hunter2"}], command=["hunter2"])
    private = pod("s", "a", containers=[secret], metadata={"annotations": {"note": "hunter2"}})
    cluster = cluster_of(*ITEMS, private, quota({"cpu": "9"}))
    assert unpack(pack(cluster)) == cluster
    assert "hunter2" not in repr(cluster)
    assert unpack(b"from another version" + pack(cluster)) is None


def read_in_pieces(data, tmp_path, monkeypatch):
    monkeypatch.setattr(long_lists, "BLOCK_BYTES", 211)
    (path := tmp_path / "saved").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_dumps([str(path)], NOW)


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_cluster_in_pieces(data, tmp_path, monkeypatch):
    assert read_in_pieces(data, tmp_path, monkeypatch) == cluster_of(*ITEMS)


MANY = [NODE, *(pod(f"p{number}", "a", cpu="1m") for number in range(30))]


@pytest.mark.parametrize("indent", [None, 4])
def test_a_long_list_is_never_read_whole(indent, tmp_path, monkeypatch):
    text = json.dumps({"apiVersion": "v1", "items": MANY, "kind": "List"}, indent=indent)
    monkeypatch.delattr("capacity.sources.dumps.read_file")
    assert read_in_pieces(text, tmp_path, monkeypatch) == cluster_of(*MANY)
    assert max(map(len, long_lists.short_lists(io.BytesIO(text.encode())))) < len(text) / 3


def test_pods_inside_another_object_are_not_cut_out_of_it(tmp_path, monkeypatch):
    text = json.dumps({"kind": "List", "items": [*ITEMS, obj("Bundle", "b", parts=MANY[1:])]})
    assert read_in_pieces(text, tmp_path, monkeypatch) == cluster_of(*ITEMS)


FIRST = {"kind": "List", "items": ITEMS}
PAST_THE_ITEMS = {
    "another key": [FIRST | {"removed": MANY[1:]}],
    "a template": [FIRST, obj("Template", "t", objects=MANY[1:])],
    "an unfinished list": [FIRST, {"kind": "List", "metadata": {"continue": "more"}, "items": MANY[1:]}],
}


@pytest.mark.parametrize("documents", PAST_THE_ITEMS.values(), ids=PAST_THE_ITEMS)
def test_what_follows_the_items_is_not_taken_for_more_of_them(documents, tmp_path, monkeypatch):
    data = "\n".join(map(json.dumps, documents)).encode()
    assert read_in_pieces(data, tmp_path, monkeypatch) == parse_dumps([("saved", data)], NOW)


def test_an_error_in_a_late_piece_names_the_line_of_the_file(tmp_path, monkeypatch):
    text = json.dumps({"kind": "List", "items": MANY}, indent=1).replace('"p29"', "p29")
    line = text[: text.index("p29")].count("\n") + 1
    with pytest.raises(InputError, match=f"line {line}, "):
        read_in_pieces(text, tmp_path, monkeypatch)


ODD_PODS = {
    "finished": pod("odd", "a", status={"phase": "Failed", "startTime": NOW.isoformat()}, gpus=1),
    "with a claim of its own": pod("odd", "a", volumes=[{"name": "v", "ephemeral": {}}]),
    "with a null": pod("odd", "a", tolerations=None),
    "a second copy": pod("p3", "a", cpu=2),
    "nameless": pod("", "a"),
    "with a bad quantity": pod("odd", "a", cpu="many"),
    "of another group": pod("odd", "a") | {"apiVersion": "example.com/v1"},
    "not UTF-8": pod("odd", "a", labels={"team": "NOT-UTF-8"}),
}


@pytest.mark.parametrize("odd", ODD_PODS.values(), ids=ODD_PODS)
def test_an_odd_pod_among_plain_ones_is_read_in_pieces_as_it_is_whole(odd, tmp_path, monkeypatch):
    def outcome(read):
        try:
            return read()
        except InputError as error:
            return str(error).partition("saved")[2]

    data = json.dumps({"kind": "List", "items": [*MANY[:20], odd, *MANY[20:]]}).encode().replace(b"NOT-UTF-8", b"\xff")
    assert outcome(lambda: read_in_pieces(data, tmp_path, monkeypatch)) == outcome(lambda: read(data))
