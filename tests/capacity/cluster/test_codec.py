from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from random import Random

import pytest
from msgspec.structs import replace

from capacity.accelerators import offers_of
from capacity.cluster import codec, keys, tables
from capacity.cluster.codec import pack, unpack
from capacity.scheduling.node_table import NodeTable
from capacity.scheduling.snapshot import SchedulerSnapshot
from capacity.simulation.defragment import make_plan
from capacity.simulation.maintenance import plan_maintenance
from capacity.simulation.whatif.query import parse_query
from capacity.simulation.whatif.run import simulate
from capacity.sources.demo import demo_cluster
from tests.support.objects import HOST, cluster_of, dump, node, pod, repelled, report_on, term
from tests.support.random_clusters import random_cluster

NOW = datetime(2026, 3, 4, 14, tzinfo=UTC)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    codec._layout()
    monkeypatch.setattr(codec, "BLOCK", 7)
    monkeypatch.setattr(tables, "BLOCK", 7)


def asking(**fields):
    return lambda snapshot: simulate(snapshot, parse_query(fields))


def questions(cluster, dice):
    names, running = [each.name for each in cluster.nodes], dice.choice([each for each in cluster.pods if each.node])
    apart = pod("new", cpu=1, namespace=running.namespace, affinity=repelled(term(HOST, running.labels)), ports=[8000])
    yield asking(requests={"gpu": 1})
    yield asking(requests={"gpu": 4}, replicas=3, namespace=running.namespace)
    yield asking(manifest=dump(apart).decode(), replicas=3)
    yield asking(add_nodes=[{"like": dice.choice(names), "count": 2}])
    yield from (asking(drain=[name]) for name in dice.sample(names, 3))
    yield asking(lose=f"{HOST}={dice.choice(names)}")
    yield make_plan
    yield lambda snapshot: plan_maintenance(snapshot, None, "3")


@pytest.mark.parametrize("seed", ["demo", 0, 1, 2, 3])
def test_a_stored_cluster_gives_the_same_answers(seed):
    cluster = demo_cluster(1, NOW, NOW) if seed == "demo" else cluster_of(*random_cluster(seed, pending=12))
    blob, in_memory = pack(cluster), SchedulerSnapshot.of(cluster)
    for ask in questions(cluster, Random(seed)):
        assert ask(SchedulerSnapshot.of(unpack(blob))) == ask(in_memory)
    assert report_on(unpack(blob)) == report_on(cluster)
    assert unpack(blob) == cluster == unpack(pack(unpack(blob)))
    assert unpack(blob) != replace(cluster, pods=cluster.pods[:-1])


@pytest.mark.parametrize("count", [0, 1, 7, 8, 255, 256, 257])
def test_stored_pods_are_like_a_tuple_at_the_edges_of_blocks_and_of_short_numbers(count):
    pods = [pod(f"p{number:03}", f"n{number:03}", cpu=f"{number + 1}m") for number in range(count)]
    cluster = cluster_of(node("n000"), *pods)
    stored = unpack(pack(cluster))
    assert (len(stored.pods), stored.pods[2::3], stored.orphans) == (count, cluster.pods[2::3], list(cluster.pods[1:]))
    assert all(stored.pods[-back] is stored.pods_on(f"n{count - back:03}")[0] for back in range(1, count + 1))
    assert stored.pods_by_namespace.get("absent") is None
    with pytest.raises(IndexError):
        stored.pods[count]


def test_a_question_makes_only_the_pods_that_it_touches():
    nodes = [node(f"n{number:02}", gpus=8) for number in range(20)]
    pods = [pod(f"p{number:03}", f"n{number // 7:02}", gpus=1, owner=f"Job/j{number}") for number in range(140)]
    stored = unpack(pack(cluster_of(*nodes, *pods, pod("waiting", gpus=8))))
    snapshot = SchedulerSnapshot.of(stored)
    assert asking(requests={"gpu": 1}, namespace="ml")(snapshot).max_replicas == 20
    assert not stored.pods._blocks
    assert len(asking(drain=["n03"])(snapshot).interrupted) == 7
    assert list(stored.pods._blocks) == [3] and not stored.runs._blocks
    assert not any(stored.pod_table.column(key).values._blocks for key in (keys.TOP_LEVEL, keys.GANG))
    assert [each.name for each in stored.pods_by_workload["ml", "Job/j139"]] == ["p139"]
    assert stored.pods_by_workload.get(("ml", "Job/none")) is None


def test_threads_get_the_same_pod_objects():
    stored = unpack(pack(cluster_of(node("a"), *(pod(f"p{number}", "a") for number in range(300)))))
    with ThreadPoolExecutor(4) as threads:
        seen = list(threads.map(list, [stored.pods] * 4))
    assert len({id(each) for pods in seen for each in pods}) == 300


def test_nodes_that_share_their_offers_have_their_own():
    unlike = [node("a", gpus=8), node("b", gpus=8), node("c", gpus=8, healthy=7), node("d", gpus=8, model="T4")]
    unlike.append(node("e", gpus=8, taints=["virtual-kubelet.io/provider=x:NoSchedule"]))
    nodes = (*cluster_of(*unlike).nodes, *demo_cluster(1, NOW, NOW).nodes)
    assert NodeTable(nodes).offers == [offers_of(each) for each in nodes]
