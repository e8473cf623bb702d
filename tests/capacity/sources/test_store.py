import json

import pytest

from benchmarks.clusters import CLUSTERS
from capacity.kube.registry import RESOURCE_OF_KIND
from capacity.sources.store import ObjectStore
from tests.support.add_ons import cluster_queue, node_pool
from tests.support.objects import NOW, node, pod


def apply(store, item, *, is_deleted=False):
    kind, version = RESOURCE_OF_KIND[item["kind"]], item["apiVersion"].rpartition("/")[2]
    return store.apply(kind, json.dumps(item).encode(), version, is_deleted=is_deleted)


def test_a_malformed_object_replaces_its_good_copy_and_its_warning_goes_with_it():
    store, good = ObjectStore(), cluster_queue()
    bad = good | {"spec": {"resourceGroups": 7}}
    assert apply(store, good) and not apply(store, good)
    assert apply(store, bad) and not apply(store, bad)
    cluster = store.cluster(NOW)
    assert not cluster.cluster_queues and [(each.code, each.count) for each in cluster.notices] == [("malformed", 1)]
    assert apply(store, bad, is_deleted=True) and store.cluster(NOW) == ObjectStore().cluster(NOW)


def test_shapes_and_labels_are_shared_while_in_use_and_forgotten_after():
    store = ObjectStore()
    apply(store, pod("stays", cpu=1, labels={"app": "a"}))
    for number in range(2, 50):
        brief = pod(f"p{number}", cpu=number, labels={"run": str(number)})
        assert apply(store, brief) and apply(store, brief, is_deleted=True)
    store.forget_unused()
    reader = store._readers["Pod"]
    assert (len(reader._shapes), len(reader._distinct), len(reader._labels)) == (0, 1, 1)
    apply(store, pod("twin", cpu=1, labels={"app": "a"}))
    first, second = store.cluster(NOW).pods
    assert first.shape is second.shape and first.labels is second.labels


@pytest.mark.parametrize(
    "with_resources",
    [lambda more: node("a", extra=more), lambda more: node_pool(limits={"cpu": "9"} | more)],
)
def test_a_resource_that_appears_at_zero_is_a_change(with_resources):
    store, with_zero = ObjectStore(), with_resources({"example.com/fpga": "0"})
    assert apply(store, with_resources({})) and apply(store, with_zero) and not apply(store, with_zero)


@pytest.mark.parametrize("name", ["combined", "racks", "gangs", "dra", "namespaces"])
def test_an_object_that_comes_again_is_no_change(name):
    store, items = ObjectStore(), CLUSTERS[name](6)
    for item in items:
        apply(store, item)
    assert [item["kind"] for item in items if apply(store, item)] == []


def test_the_example_in_a_warning_does_not_depend_on_the_order_of_events():
    bad, stores = [node_pool(name, limits={"cpu": "lots"}) for name in "ab"], [ObjectStore(), ObjectStore()]
    for store, items in zip(stores, (bad, bad[::-1]), strict=True):
        for item in items:
            apply(store, item)
    assert stores[0].cluster(NOW).notices == stores[1].cluster(NOW).notices != ()
