import json
import random

import pytest

from capacity.kube.pods import PodReader
from tests.support.objects import container, pod

TIMES = [f"2026-01-0{day}T00:00:00Z" for day in (1, 2, 3)]


def ended(at):
    return {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": {"terminated": {"finishedAt": at}}}]}


def elastic(nodes):
    return {
        "owner": "PyTorchJob/train",
        "containers": [container() | {"env": [{"name": "PET_NNODES", "value": nodes}]}],
    }


# Each gives two pods that differ, some of them only in what is not decoded at first.
TRAITS = [
    lambda other: {"cpu": 1 + other},
    lambda other: {"labels": {"app": str(other)}},
    lambda other: {"namespace": f"team-{other}"},
    lambda other: {"claims": ["data" * other]},
    lambda other: {"status": ended(TIMES[other])},
    lambda other: {"status": {"conditions": [{"type": "Ready", "status": str(bool(other))}]}},
    lambda other: {"metadata": {"deletionTimestamp": TIMES[other]}},
    lambda _: {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "2h"}}},
    lambda other: {"volumes": [{"name": f"scratch-{other}", "ephemeral": {}}]},
    lambda other: elastic("2:4" if other else "2"),
    lambda other: {
        "resources": {"requests": {"cpu": "1"}},
        "status": {"resources": {"requests": {"cpu": str(1 + other)}}},
    },
]


@pytest.mark.parametrize("trait", TRAITS)
def test_a_pod_is_read_the_same_after_any_other(trait):
    rng, items = random.Random(1), []
    for number in range(60):
        item = pod(f"p{number}", rng.choice(["a", "b", "c", None]), **{"owner": "Job/j"} | trait(rng.randrange(2)))
        item["metadata"]["creationTimestamp"], item["status"]["startTime"] = rng.choices([*TIMES, None], k=2)
        items.append(item)
    alone = [PodReader()(json.dumps(item).encode())[1] for item in items]
    assert PodReader().array(json.dumps(items).encode()) == alone
    reader = PodReader()
    assert [reader(json.dumps(item).encode())[1] for item in items] == alone
