"""A site's own resource names and model labels."""

import re
from functools import cache

from capacity import environment


@cache
def _names(variable: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\s,;]+", environment.text(variable)))


def resources() -> tuple[str, ...]:
    return _names("HEADROOM_GPU_RESOURCES")


def model_labels() -> tuple[str, ...]:
    return _names("HEADROOM_GPU_MODEL_LABELS")
