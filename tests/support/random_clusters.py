"""Small, crowded clusters in which the rules get in each other's way."""

from random import Random

from tests.support.objects import (
    GPU,
    HOST,
    ZONE,
    attracted,
    container,
    expression,
    namespace,
    node,
    node_affinity,
    obj,
    pod,
    repelled,
    spread,
    term,
)

APPS, TEAMS = ("db", "web", "job"), ("ml", "ops")
CLASSES = [obj("PriorityClass", f"p{value}", version="scheduling.k8s.io/v1", value=value) for value in (1, 2, 3)]


def random_cluster(seed, pending=60):
    dice = Random(seed)

    def sometimes(chance, value, otherwise=None):
        return value if dice.random() < chance else otherwise

    def pod_term():
        scopes = [{}, {"namespaces": list(TEAMS)}, {"namespaceSelector": {"matchLabels": {"kind": "research"}}}]
        scopes.append({"namespaceSelector": {"matchExpressions": [expression("kind", "NotIn", "research")]}})
        return term(dice.choice([HOST, ZONE]), {"app": dice.choice(APPS)}, **dice.choice(scopes))

    def any_pod(name, **fields):
        fields |= {"namespace": dice.choice(TEAMS), "labels": {"app": dice.choice(APPS)}}
        return pod(name, priorityClassName=f"p{dice.randint(1, 3)}", memory=f"{dice.randint(1, 20)}Gi", **fields)

    items = [*CLASSES, namespace("ml", kind="research"), namespace("ops")]
    for number in range(10):
        name, gpus = f"n{number}", dice.choice([0, 4, 8])
        options = {"zone": sometimes(0.9, dice.choice("abc")), "labels": {"rack": sometimes(0.8, str(number % 4))}}
        options |= {"taints": sometimes(0.3, [dice.choice([GPU, "team=ml:NoExecute", "soft:PreferNoSchedule"])], [])}
        items.append(node(name, gpus=gpus, cordoned=dice.random() < 0.1, ready=dice.random() < 0.9, **options))
        for slot in range(dice.randint(1, 3)):
            rules = {"affinity": sometimes(0.1, repelled(pod_term())), "ports": sometimes(0.2, [8000 + slot], [])}
            items.append(any_pod(f"{name}-{slot}", on=name, cpu=dice.randint(3, 5), gpus=gpus // 4, **rules))

    for number in range(pending):
        needs = [
            expression("rack", dice.choice(["Gt", "Lt", "NotIn"]), "1"),
            expression(ZONE, "In", dice.choice("abd")),
        ]
        affinity = sometimes(0.25, node_affinity(dice.sample(needs, dice.randint(1, 2))), {})
        affinity |= sometimes(0.2, attracted(pod_term()), {}) | sometimes(0.2, repelled(pod_term()), {})
        policy = dice.choice([{}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"}, {"minDomains": 4}])
        even = spread(dice.choice([HOST, ZONE]), {"app": dice.choice(APPS)}, **policy)
        sidecar = container("side", {"cpu": 2}, restartPolicy="Always")
        items.append(
            any_pod(
                f"waiting-{number}",
                cpu=dice.choice([1, 6, 12, 14, 17]),
                gpus=dice.choice([None, None, 2, 8]),
                affinity=affinity,
                ports=sometimes(0.15, [8000], []),
                initContainers=sometimes(0.2, [sidecar, container("init", {"cpu": 8})]),
                tolerations=sometimes(0.5, [dice.choice([{"operator": "Exists"}, {"key": "team", "value": "ml"}])]),
                topologySpreadConstraints=sometimes(0.25, [even]),
            )
        )
    return items
