from typing import Literal

from msgspec import Struct

WarningCode = Literal[
    "no-pods", "partial-pods", "partial-list", "stray-files", "orphan-pod", "forbidden", "unread", "malformed",
    "newer-kubernetes", "unknown-version", "device-selector", "no-claims", "prometheus", "prometheus-history",
    "gpu-not-advertised", "gpu-labels", "gpu-advertised-twice", "gpu-annotation", "gpu-share-unknown",
    "gpu-model-unknown", "autoscaler-starting", "no-watch", "not-followed",
]  # fmt: skip
# Which of several things is wrong, under one code.
Problem = Literal["not-a-count", "count-differs", "several-models", "not-a-multiple", "invalid-mig", "no-metrics"]


class ClusterWarning(Struct, frozen=True, omit_defaults=True):
    """A warning as data. Names stay in fields of their own, so that a reader's rights can filter them."""

    code: WarningCode
    subject: str = ""
    count: int = 0
    nodes: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    problem: Problem | None = None


EXAMPLES = 3  # How many names a warning keeps.
