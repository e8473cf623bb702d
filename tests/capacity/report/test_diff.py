import pytest

from capacity.report.diff import NodeFacts, in_order, node_changes
from capacity.serialization import from_plain
from capacity.wording.changes import worded_change
from tests.support.objects import node, report


def facts(*nodes, leaving=()):
    rows = (row | {"autoscaled": row["pool"] == "spot"} for row in report(*nodes)["nodes"])
    rows = (row | {"state": "leaving"} if row["name"] in leaving else row for row in rows)
    return {row["name"]: from_plain(row, NodeFacts) for row in rows}


def spot(name, **more):
    return node(name, gpus=2, labels={"agentpool": "spot"}, **more)


def test_an_autoscaled_pool_s_churn_is_one_line_and_its_faults_are_still_news():
    before = facts(*map(spot, "abcde"))
    after = facts(spot("d"), spot("e", ready=False), *map(spot, "fghi"), spot("j", healthy=1), leaving=["d"])
    assert [worded_change(change).text for change in in_order(node_changes(before, after))] == [
        "1 × H100 on j went unhealthy.",
        "e is now not ready.",
        "The autoscaled pool spot added 5 nodes and removed 3: +4 H100, +32 cores, +128 GiB.",
    ]


@pytest.mark.parametrize(("names", "churn"), [("a", "removed 1 node: "), ("abcd", "added 2 nodes: ")])
def test_a_pool_that_only_grew_or_shrank_names_no_zero(names, churn):
    (change,) = node_changes(facts(*map(spot, "ab")), facts(*map(spot, names)))
    assert worded_change(change).text.startswith(f"The autoscaled pool spot {churn}")


def resized(amounts):
    return f"The capacity of a changed: {amounts}."


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"gpus": 4}, {"gpus-lost": resized("−4 H100")}),
        ({}, {"gpus": 0}, {"gpus-lost": resized("−8 H100")}),
        ({"gpus": 4}, {}, {"gpus-added": resized("+4 H100")}),
        ({"healthy": 6}, {"gpus": 6}, {"gpus-lost": resized("−2 H100")}),
        ({"healthy": 0}, {"gpus": 0}, {"gpus-lost": resized("−8 H100")}),
        ({"healthy": 6}, {}, {"gpus-recovered": "2 × H100 on a recovered."}),
        ({"healthy": 4}, {"gpus": 7}, {"gpus-lost": resized("−1 H100"), "gpus-recovered": "3 × H100 on a recovered."}),
        (
            {},
            {"gpus": 6, "healthy": 5},
            {"gpus-lost": resized("−2 H100"), "gpus-unhealthy": "1 × H100 on a went unhealthy."},
        ),
        ({"healthy": 6, "model": None}, {"healthy": 6}, {"node-resized": resized("+8 H100, −8 GPU")}),
        ({}, {"cpu": 8, "memory": "32Gi"}, {"node-resized": resized("−8 cores, −32 GiB")}),
        ({}, {"memory": "65530Mi"}, {}),
    ],
)
def test_a_node_that_stays_but_changes_size(before, after, expected):
    changes = node_changes(*(facts(node("a", **{"gpus": 8} | side)) for side in (before, after)))
    assert {change.kind: worded_change(change).text for change in changes} == expected
