"""Which pods to move so that whole GPU nodes come free. It is advice: headroom moves nothing."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from capacity.accelerators.stock import Stock, stock_of
from capacity.cluster.pods import Pod, PodShape
from capacity.cluster.selectors import selects
from capacity.cluster.snapshot import Cluster
from capacity.placement.filtering import Outcome, run_rules
from capacity.placement.nodetable import Mask, is_open
from capacity.placement.scene import Scene
from capacity.resources.names import CPU
from capacity.whatif.ranking import free_gpus, least

# Their pods stand alone. Those of a Job, or of any operator, may work as one and fail as one.
_LOOSE_OWNERS = ("Deployment/", "ReplicaSet/", "ReplicationController/", "StatefulSet/")
_ONLY_TIGHTEN = ("NodeAffinity", "NodeResourcesFit", "NodeUnschedulable", "TaintToleration")


class PlannedMove(Struct, frozen=True):
    """The pod's `workload` restarts it. `model` is that of its new node, which may differ from its old one's."""

    namespace: str
    name: str
    workload: str
    gpus: int
    to: str
    model: str
    loses_local_data: bool
    restarts: str = ""


class Step(Struct, frozen=True):
    """With these moves, all of a node's GPUs are free."""

    node: str
    model: str
    gpus: int
    moves: list[PlannedMove]


class Plan(Struct, frozen=True):
    """Steps are in order, larger nodes first and then the cheapest. Stopping after any of them is fine."""

    steps: list[Step]
    unchecked: list[str]
    summary: str = ""


class _Guards:
    """Which pods may be moved at all."""

    def __init__(self, cluster: Cluster) -> None:
        self._members = Counter((pod.namespace, pod.workload) for pod in cluster.pods)
        self._budgets = defaultdict(list)
        for budget in cluster.disruption_budgets:
            self._budgets[budget.namespace].append(budget)
        self._spent: Counter[tuple[str, str, int]] = Counter()

    def is_movable(self, pod: Pod | None) -> bool:
        if pod is None or pod.workload is None or pod.permanent or pod.do_not_disrupt or pod.deleted:
            return False
        return pod.workload.startswith(_LOOSE_OWNERS) or self._members[pod.namespace, pod.workload] == 1

    def _cost(self, pods: Sequence[Pod]) -> Counter[tuple[str, str, int]]:
        budgets = ((each, pod) for pod in pods for each in self._budgets.get(pod.namespace, ()))
        return Counter((b.namespace, b.name, b.allowed) for b, pod in budgets if selects(b.selector, pod.labels))

    def can_afford(self, pods: Sequence[Pod]) -> bool:
        return all(self._spent[budget] + cost <= budget[2] for budget, cost in self._cost(pods).items())

    def spend(self, pods: Sequence[Pod]) -> None:
        self._spent += self._cost(pods)


def make_plan(snapshot: Scene) -> Plan:
    cluster = snapshot.cluster
    if "PodDisruptionBudget" in cluster.forbidden:  # Any pod may be protected.
        return Plan([], ["PodDisruptionBudget"])
    return Plan(_Planner(snapshot).steps(), [] if cluster.knows("PodDisruptionBudget") else ["PodDisruptionBudget"])


class _Planner:
    def __init__(self, snapshot: Scene) -> None:
        cluster, nodes = snapshot.cluster, snapshot.nodes
        self._scene, self._guards = snapshot.fork(), _Guards(cluster)
        stocks = ((at, stock_of(node, cluster)) for at, node in enumerate(cluster.nodes) if is_open(node))
        self._stocks = {at: stock for at, stock in stocks if stock.holdings and _has_only_whole_cards(stock)}
        self._sources = sorted(filter(self._can_be_freed, self._stocks), key=self._order)
        # Only nodes that are in use take pods, or freeing one node would only fill another.
        self._targets = nodes.at(self._stocks)
        self._models: dict[str, Mask] = defaultdict(lambda: ~nodes.every())
        for at, stock in self._stocks.items():
            self._models[_model(stock)][at] = True
        # The later a node's own turn, the less is lost by filling it.
        self._promise = nodes.zeros()
        self._promise[self._sources] = np.arange(len(self._sources), 0, -1)
        self._homeless: set[PodShape] = set()

    def _can_be_freed(self, at: int) -> bool:
        stock = self._stocks[at]
        offer = stock.reading.offers[0]
        return offer.allocatable == offer.capacity > 1 and all(self._guards.is_movable(h.pod) for h in stock.holdings)

    def _order(self, at: int) -> tuple[int, int, int]:
        stock = self._stocks[at]
        return -stock.reading.cards, sum(each.gpus for each in stock.holdings), len(stock.holdings)

    def steps(self) -> list[Step]:
        steps, filled = [], set()
        for source in self._sources:
            stock = self._stocks[source]
            held = {each.pod.key: each.pod for each in stock.holdings if each.pod}
            pods = sorted(held.values(), key=lambda pod: (-_gpus(pod, stock), -pod.shape.requests.amount(CPU)))
            if source in filled or not self._guards.can_afford(pods) or not (homes := self._homes(pods, source)):
                continue
            self._guards.spend(pods)
            self._targets[source] = False
            moves = []
            for pod, home in zip(pods, homes, strict=True):
                self._scene.put(pod, source, -1)
                self._scene.put(pod, home)
                filled.add(home)
                to = self._stocks[home]
                moves.append(
                    PlannedMove(
                        pod.namespace, pod.name, pod.workload or "", _gpus(pod, stock), to.node.name, _model(to),
                        pod.shape.has_local_data,
                    )
                )  # fmt: skip
            steps.append(Step(stock.node.name, _model(stock), stock.reading.cards, moves))
        return steps

    def _homes(self, pods: Sequence[Pod], source: int) -> list[int] | None:
        """A node for each pod in turn, confirmed by the rules with the earlier moves made; None if one has none."""
        if any(pod.shape in self._homeless for pod in pods):
            return None
        trial = self._scene.fork()
        homes: list[int] = []
        for pod in pods:
            trial.put(pod, source, -1)
            outcome = run_rules(pod, trial)
            allowed = outcome.fits & self._targets
            allowed[source] = False
            if outcome.unchecked or not allowed.any():
                if not homes and self._is_hopeless(pod, source, outcome):
                    self._homeless.add(pod.shape)
                return None
            other_model = ~self._models[_model(self._stocks[source])] * np.int64(1)
            homes.append(least(allowed, [other_model, self._promise, free_gpus(trial), trial.free(CPU)]))
            trial.put(pod, homes[-1])
        return homes

    def _is_hopeless(self, pod: Pod, source: int, outcome: Outcome) -> bool:
        """Moves only take room from the nodes that remain, so what these rules leave no node will never find one."""
        has_room = all(self._scene.free(name)[source] >= asked for name, asked in pod.shape.requests.items() if asked)
        return not has_room and all(blocker.rule in _ONLY_TIGHTEN for blocker in outcome.blockers)


def _has_only_whole_cards(stock: Stock) -> bool:
    return [offer.kind.unit for offer in stock.reading.offers] == ["card"]


def _model(stock: Stock) -> str:
    return stock.reading.offers[0].kind.model


def _gpus(pod: Pod, stock: Stock) -> int:
    return sum(each.gpus for each in stock.holdings if each.pod is pod)
