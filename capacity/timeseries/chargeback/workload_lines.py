"""The part of its namespace's ledger that each workload accounts for."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from capacity.accelerators import is_gpu
from capacity.accelerators.offers import GpuKind
from capacity.checkpoints import with_checkpoints
from capacity.report.analyse import Analysis
from capacity.report.queued import StoredWork
from capacity.report.utilization import WorkloadUse
from capacity.resources import Resources
from capacity.resources.names import CPU, to_number
from capacity.timeseries.chargeback.line_items import LineItem, LineTotals
from capacity.timeseries.chargeback.waits import Waits

STATED = ("requested", "waiting", "queued", "never")
MEASURED = ("measured", "used", "idle")
_ROUNDING = 1e-6  # The share of a namespace's figure by which its workloads' may differ from it.

Rates = tuple[float, ...]


class WorkloadKey(NamedTuple):
    namespace: str
    workload: str
    owner: str
    what: str  # A GpuKind's key, or else a bare resource.

    @property
    def subject(self) -> GpuKind | str:
        return GpuKind.from_key(self.what) if " " in self.what else self.what


def stated_rates(analysis: Analysis) -> dict[WorkloadKey, Rates]:
    """In the order of STATED. They add up to the namespaces' figures, but for claims that no pod uses."""
    owners = {(row.namespace, row.ref): row.owner for row in analysis.workloads if row.owner}
    figures: dict[WorkloadKey, list[float]] = {}
    for namespace, workload, what, name, count in chain(_held(analysis), _unmet(analysis)):
        if count:
            key = WorkloadKey(namespace, workload, owners.get((namespace, workload), ""), what)
            figures.setdefault(key, [0.0] * len(STATED))[STATED.index(name)] += count
    return {key: tuple(rates) for key, rates in figures.items()}


def _held(analysis: Analysis) -> Iterator[tuple[str, str, str, str, float]]:
    real = {node.name for node in analysis.nodes if not node.virtual}
    for (namespace, workload), pods in analysis.cluster.pods_by_workload.items():
        cores = sum([pod.shape.requests.amount(CPU) for pod in pods if pod.node in real])
        yield namespace, workload, CPU, "requested", to_number(CPU, cores)
    for namespace, pod, kind, gpus in analysis.holdings:
        if pod:
            yield namespace, pod.top_level, kind.key, "requested", gpus


def _unmet(analysis: Analysis) -> Iterator[tuple[str, str, str, str, float]]:
    """What no one kind must serve goes under the bare resource."""
    queued = [work for work in analysis.backlog.work if isinstance(work, StoredWork)]
    for name, rows in (("waiting", analysis.pending_analysis.pods), ("queued", queued)):
        for row in rows:
            left = _gpus_of(row.requests)
            for wanted in row.gpus:
                left[wanted.resource] -= wanted.only
                yield row.namespace, row.top_level or "", wanted.key, name, wanted.only
            for resource, count in (+left).items():
                yield row.namespace, row.top_level or "", resource, "never" if row.never_fits else name, count


def _gpus_of(requests: Resources) -> Counter[str]:
    return Counter({resource: count for resource, count in requests.items() if is_gpu(resource)})


def measured_rates(uses: Iterable[WorkloadUse]) -> dict[WorkloadKey, Rates]:
    """In the order of MEASURED."""
    found: dict[WorkloadKey, Rates] = {}
    for each in uses:
        if each.top_level:
            key = WorkloadKey(each.namespace, each.top_level, each.owner or "", each.key)
            so_far = found.get(key, (0,) * len(MEASURED))
            found[key] = tuple(total + getattr(each.use, name) for total, name in zip(so_far, MEASURED, strict=True))
    return found


def split_lines(
    lines: Mapping[LineItem, LineTotals], parts: Mapping[LineItem, LineTotals]
) -> dict[LineItem, LineTotals]:
    """Each namespace's line as its workloads' `parts`, and what is left once they are taken out. Of one cluster."""
    rest = {line: totals.copy() for line, totals in lines.items()}
    own = {(line.namespace, line.team, line.what): each for line, each in rest.items() if line.holder == "namespace"}
    for line, part in with_checkpoints(parts.items()):
        if totals := own.get((line.namespace, line.team, line.what)):
            totals.add(part.seconds, -1)
            if part.waits:
                totals.waits.subtract(part.waits)
                totals.total_waits.subtract(part.total_waits)
    for line, totals in rest.items():
        if line.holder == "namespace":
            whole = lines[line].seconds
            left = {name: n if n > _ROUNDING * whole.get(name, 0) else 0 for name, n in totals.seconds.items()}
            # Use is kept by the hour, so within one it may differ from the namespace's.
            seconds = left if left.get("requested") else {name: left.get(name, 0) for name in STATED}
            rest[line] = LineTotals(seconds, Waits(+totals.waits), Waits(+totals.total_waits))
    rest.update(parts)
    return rest
