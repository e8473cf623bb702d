from collections.abc import Iterator

from capacity.cluster.pods import Pod
from capacity.placement.nodetable import UNLIMITED
from capacity.placement.rules.base import Blocker, Room
from capacity.placement.scene import Scene
from capacity.resources.names import PODS, by_importance, is_extended


def blockers(pod: Pod, scene: Scene) -> Iterator[Blocker]:
    for resource, asked in _asked(pod):
        free = scene.free(resource)
        short = free < asked
        if is_extended(resource):
            absent = short & (scene.nodes.allocatable(resource) == 0)
            yield Blocker("not-offered", absent, resource)
            short &= ~absent
        yield Blocker("pod-slots" if resource == PODS else "shortage", short, resource, asked, free)


def room(pod: Pod, scene: Scene) -> Iterator[Room]:
    for resource, asked in _asked(pod):
        yield Room(resource, scene.free(resource) // min(asked, 2 * UNLIMITED))


def _asked(pod: Pod) -> list[tuple[str, int]]:
    """Asking for nothing passes even on an overcommitted node."""
    requests = pod.shape.requests
    return [(name, requests[name]) for name in sorted(requests, key=by_importance) if requests[name] > 0]
