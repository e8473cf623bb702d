from collections.abc import Iterator
from functools import lru_cache

from capacity.cluster.pods import Pod
from capacity.cluster.selectors import NodeTerm
from capacity.scheduling.filters.plugin import Blocker
from capacity.scheduling.snapshot import SchedulerSnapshot


def blockers(pod: Pod, snapshot: SchedulerSnapshot) -> Iterator[Blocker]:
    for need in pod.shape.node_selector:
        yield Blocker("node-selector", ~snapshot.nodes.matching_requirement(need), str(need), culprit=need)
    if (terms := pod.shape.node_terms) is not None:
        yield Blocker("node-affinity", ~snapshot.nodes.matching(terms), _subject(terms))


@lru_cache(maxsize=8)  # A pod is judged several times in a row.
def _subject(terms: tuple[NodeTerm, ...]) -> str:
    return " or ".join(map(str, terms)) or "no terms"
