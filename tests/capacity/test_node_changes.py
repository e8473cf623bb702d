from capacity.analysis.changes import NodeFacts, in_order, node_changes
from capacity.serial import from_plain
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
