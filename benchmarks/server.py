"""A `headroom serve` with a database of its own, and what its processes use. It reads Linux's /proc."""

import os
import re
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import yaml

from benchmarks.processes import HEADROOM
from benchmarks.readers import served
from capacity.resources import parse_quantity

CLUSTERS = "/api/v1/clusters/"
API = f"{CLUSTERS}default/"
_VALUES = Path(__file__).parents[1] / "deploy/helm/headroom/values.yaml"


def requested_mib(pod: str) -> float:
    """By the chart."""
    return float(parse_quantity(yaml.safe_load(_VALUES.read_text())[pod]["resources"]["requests"]["memory"])) / 2**20


class Server(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        own = ("HEADROOM_", "REDIS_URL", "DATABASE_URL")
        self._env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        self._env["HEADROOM_DATA_DIR"] = self.enter_context(tempfile.TemporaryDirectory())
        self._env["HEADROOM_FITS_PER_MINUTE"] = "100000"

    def _start(self, *words: str) -> "subprocess.Popen[bytes]":
        self._process = subprocess.Popen([HEADROOM, *words], env=self._env, stdout=subprocess.DEVNULL)
        return self._process

    def run(self, *words: str) -> None:
        if self._start(*words).wait():
            raise SystemExit(f"`headroom {words[0]}` failed.")

    def store(self, dump: str, cluster: str) -> None:
        self.run("snapshot", "--from", dump, "--cluster", cluster)

    def copy(self, cluster: str, name: str) -> None:
        """Of a cluster with one snapshot, what a fleet search reads. Storing the dump again would take far longer."""
        with closing(sqlite3.connect(Path(self._env["HEADROOM_DATA_DIR"], "headroom.sqlite3"))) as database, database:

            def copied(table: str, where: str, **changed: object) -> int | None:
                columns = [row[1] for row in database.execute(f"PRAGMA table_info(history_{table})") if row[1] != "id"]
                values = ", ".join(f":{each}" if each in changed else f'"{each}"' for each in columns)
                names = ", ".join(f'"{each}"' for each in columns)
                rows = f"SELECT {values} FROM history_{table} WHERE {where}"
                return database.execute(f"INSERT INTO history_{table} ({names}) {rows}", changed).lastrowid

            ((old,),) = database.execute("SELECT id FROM history_cluster WHERE name = ?", [cluster])
            new = copied("cluster", f"id = {old}", name=name)
            for table in ("statecache", "gpuversion", "poolversion", "snapshot"):
                last = copied(table, f"cluster_id = {old}", cluster_id=new)
            database.execute("UPDATE history_cluster SET latest_id = ? WHERE id = ?", [last, new])

    @contextmanager
    def running(self, *options: str) -> Iterator[None]:
        with served(lambda *words: self._start(*words, *options)) as self.http:
            yield

    def _processes(self) -> list[Path]:
        pid = self._process.pid
        children = " ".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")).split()
        return [Path(f"/proc/{each}") for each in (pid, *children)]

    def cpu_seconds(self) -> float:
        stats = ((each / "stat").read_text().rpartition(")")[2].split() for each in self._processes())
        return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")

    def peak_mib(self, only: str = "") -> float:
        """The sum of the peaks of the processes with `only` in their command. Pages that they share count once."""

        def peak(process: Path) -> int:
            text = (process / "status").read_text() + (process / "smaps_rollup").read_text()
            kib = {name: int(size) for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}
            return kib["VmHWM"] - kib["Rss"] + kib["Pss"]

        return sum(peak(each) for each in self._processes() if only in (each / "cmdline").read_text()) / 1024
