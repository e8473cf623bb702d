import gzip
import io
import json
import tracemalloc
import zipfile

import msgspec
import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given
from hypothesis import strategies as st

from capacity.errors import InputError
from capacity.kube import json_limits, yaml
from capacity.kube.documents import read_documents
from capacity.sources import dumps
from dashboard.access.models import Grant
from dashboard.history.models import Cluster
from dashboard.queries import places
from dashboard.queries.askers import Asker
from dashboard.queries.simulations import in_a_place
from tests.support.objects import NOW, dump, node, pod

URL = "/api/v1/clusters/prod/snapshots/"
GOOD = dump(node("a"))
LARGE = GOOD.ljust(2**19)


def test_only_an_admin_may_upload(db, client):
    user = User.objects.create_user("reader", password="a long password")
    grant = Grant.objects.create(user=user)
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    assert client.post(URL, GOOD, "application/json").status_code == 403 and not Cluster.objects.exists()
    grant.admin = True
    grant.save()
    assert client.post(URL, GOOD, "application/json").status_code == 201


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("dump.json", content)
    return file.getvalue()


@pytest.mark.parametrize("packed", [bytes, gzip.compress, zipped])
def test_a_large_upload_waits_for_the_one_before_it_and_a_small_one_or_a_question_does_not(
    db, client, monkeypatch, packed
):
    monkeypatch.setattr(places, "OVERFLOW_SECONDS", 0)
    with in_a_place("upload"):
        reply = client.post(URL, packed(LARGE), "application/json")
        assert (reply.status_code, reply["Retry-After"]) == (503, "5") and "not stored" in reply.json()["detail"]
        assert client.post(URL, GOOD, "application/json").status_code == 201
        assert (
            client.post("/api/v1/clusters/prod/fit/", {"requests": {"cpu": 1}}, "application/json").status_code == 200
        )
    assert client.post(URL, packed(LARGE), "application/json").status_code == 201
    assert [each["ok"] for each in client.get(URL).json()["results"]] == [True, True]


def test_an_upload_whose_client_left_before_its_turn_is_a_failed_attempt(db, client, monkeypatch):
    client.post(URL, GOOD, "application/json")
    monkeypatch.setattr(Asker, "has_gone", lambda _: True)
    client.post(URL, LARGE, "application/json")
    dropped, stored = client.get(URL).json()["results"]
    assert stored["ok"] and not dropped["ok"] and "client closed" in dropped["error"]


def test_the_limit_counts_all_files_once_unzipped(db, client, settings):
    settings.MAX_UPLOAD_BYTES = 2**20
    half = gzip.compress(GOOD.ljust(2**19))

    def post(count):
        return client.post(URL, {"file": [SimpleUploadedFile(f"{n}.json.gz", half) for n in range(count)]})

    assert post(3).status_code == 413 and "1 MiB" in post(3).json()["detail"] and not Cluster.objects.exists()
    assert post(2).status_code == 201


def test_a_gzip_bomb_is_refused_without_being_held_in_memory(db, client, settings):
    settings.MAX_UPLOAD_BYTES = 2**26
    bomb = gzip.compress(b" " * 2**22) * 2000
    assert client.post(URL, GOOD, "application/json").status_code == 201
    tracemalloc.start()
    status = client.post(URL, bomb, "application/json").status_code
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 413 and peak < settings.MAX_UPLOAD_BYTES / 2


def test_a_declared_length_beyond_the_limit_is_refused_unread(db, client):
    body = io.BytesIO(GOOD)
    reply = client.generic("POST", URL, **{"CONTENT_LENGTH": str(2**40), "wsgi.input": body})
    assert reply.status_code == 413 and body.tell() == 0


def test_a_chunked_upload(db, client, settings):
    def post():
        return client.generic("POST", URL, **{"wsgi.input": io.BytesIO(GOOD), "wsgi.input_terminated": True})

    assert post().status_code == 201
    settings.MAX_UPLOAD_BYTES = len(GOOD) - 1
    assert post().status_code == 413


@pytest.mark.parametrize("before", ["", "---\n", GOOD.decode() + "\n"], ids=["json", "yaml", "second document"])
def test_nesting_is_limited_to_100_levels(db, client, before):
    def post(levels):
        padding = "[" * (levels - 1) + "]" * (levels - 1)
        return client.post(URL, f'{before}{json.dumps(node("b"))[:-1]}, "x": {padding}}}', "application/json")

    assert post(100).status_code == 201
    for levels in (101, 100_000):
        assert post(levels).status_code == 400 and "nest" in post(levels).json()["detail"]


TRICKY = st.text('[]{}"\\a', max_size=6)
VALUES = st.recursive(TRICKY, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3))


def depth_of(value):
    inner = value.values() if isinstance(value, dict) else value
    return 0 if isinstance(value, str) else 1 + max(map(depth_of, inner), default=0)


@given(VALUES, st.integers(1, 9))
def test_depth_is_exact_whatever_strings_hold_and_wherever_chunks_end(value, chunk):
    text = json.dumps([value]).encode() + b"[[[[[[[[[[[["
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_limits, "_CHUNK", chunk)
        patch.setattr(json_limits, "MAX_DEPTH", depth_of([value]))
        json_limits.check_structure(text)
        patch.setattr(json_limits, "MAX_DEPTH", depth_of(value))
        with pytest.raises(InputError):
            json_limits.check_structure(text)


def test_millions_of_empty_objects_are_refused_without_being_held_in_memory(db, client):
    body = gzip.compress(b'{"kind": "List", "items": [') + gzip.compress(b"{}," * 2**20) * 30 + gzip.compress(b"{}]}")
    assert client.post(URL, GOOD, "application/json").status_code == 201
    tracemalloc.start()
    reply = client.post(URL, body, "application/json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reply.status_code == 400 and "under 32 bytes for each" in reply.json()["detail"] and peak < 2**25


OTHER = '{"kind": "Lease", "metadata": {"name": "a,b", "labels": {"c": "d"}}}'
FORMS = {
    "list": lambda texts: f'{{"kind": "List", "items": [{",".join(texts)}]}}',
    "lines": "\n".join,
    "lists in a list": lambda texts: f"[{','.join(f'[{text}]' for text in texts)}]",
    "YAML list": lambda texts: "kind: List\nitems:\n" + "".join(f"- {text}\n" for text in texts),
    "YAML documents": lambda texts: "".join(f"---\n{text}\n" for text in texts),
}


@pytest.mark.parametrize("form", FORMS)
def test_objects_are_counted_however_they_are_written(db, client, monkeypatch, form):
    for module in (json_limits, dumps, yaml):
        monkeypatch.setattr(module, "MAX_OBJECTS", 200)

    def post(count):
        return client.post(URL, FORMS[form]([json.dumps(node("a")), *[OTHER] * count]), "application/json")

    assert post(90).status_code == 201
    assert "objects or list entries" in post(200).json()["detail"]


def test_one_object_is_limited_too_unless_its_kind_is_not_read(db, client, monkeypatch):
    monkeypatch.setattr(dumps, "MAX_OBJECT_BYTES", 2000)
    padding = {"x": " " * 2000}
    assert client.post(URL, dump(node("a"), {"kind": "Lease"} | padding), "application/json").status_code == 201
    assert (
        "an object that is larger" in client.post(URL, dump(node("a") | padding), "application/json").json()["detail"]
    )


@pytest.mark.parametrize("value", ["0", "{}", '""', "null"])
def test_documents_are_counted_before_they_are_split(monkeypatch, value):
    monkeypatch.setattr(json_limits, "MAX_OBJECTS", 20)
    with pytest.raises(InputError, match="objects or list entries"):
        read_documents(("{}" + f"\n{value}" * 20).encode(), msgspec.json.decode, 2**20)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_nor_may_they_be_spread_over_many_pods(form, packed, monkeypatch):
    def read(toleration):
        pods = (pod(f"p{number}", "a", tolerations=[toleration] * 30) for number in range(10))
        text = FORMS[form](map(json.dumps, [node("a"), *pods]))
        return dumps.parse_dumps([("upload", packed(text.encode()))], NOW, most_bytes=2**20)

    monkeypatch.setattr(json_limits, "MAX_DENSE_ENTRIES", 200)
    assert len(read({"key": "example.com/pool", "operator": "Exists"}).pods) == 10
    with pytest.raises(InputError, match="under 32 bytes for each"):
        read({})
