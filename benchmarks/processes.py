"""What a whole process costs. CPU time is steadier than the clock on a busy machine."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HEADROOM = str(Path(sys.executable).with_name("headroom"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def costs_of(commands: Sequence[Sequence[str]], runs: int) -> list[Cost]:
    """The least CPU time of so many runs of each, and its peak memory. They take turns, as a machine's speed drifts."""
    rounds = [[*map(_cost_of_one_run, commands)] for _ in range(runs)]
    by_command = zip(*rounds, strict=True)
    return [Cost(min(each.seconds for each in own), max(each.megabytes for each in own)) for own in by_command]


def cost_of(command: Sequence[str], runs: int) -> Cost:
    return costs_of([command], runs)[0]


def _cost_of_one_run(command: Sequence[str]) -> Cost:
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
