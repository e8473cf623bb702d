"""python -m benchmarks.following KUBECONFIG: what `serve` costs while 1% of the pods are replaced each minute.

It deletes and creates pods, so use a throwaway API server on this machine, which must run Linux. The kubeconfig needs a
token and a CA file. DATABASE_URL, if set, must name an empty database.
"""

import argparse
import json
import os
import random
import socket
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import urllib3

from benchmarks.live import DOWNLOAD, HEADROOM, seconds_for
from benchmarks.readers import API, served


class ByteCounter(socketserver.ThreadingTCPServer):
    """Passes connections on to the API server, and counts what comes back."""

    daemon_threads, request_queue_size, received = True, 128, 0

    def __init__(self, server: str) -> None:
        self._server = urllib3.util.parse_url(server)
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, _: Any) -> None:
        with socket.create_connection((self._server.host, self._server.port or 443)) as onward:
            threading.Thread(target=self._copy, args=[request, onward, False], daemon=True).start()
            self._copy(onward, request, True)

    def _copy(self, source: socket.socket, target: socket.socket, is_counted: bool) -> None:
        with suppress(OSError):
            while data := source.recv(2**18):
                self.received += len(data) * is_counted
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class Churn:
    def __init__(self, config: dict[str, Any]) -> None:
        cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
        self._http = urllib3.connection_from_url(cluster["server"], ca_certs=cluster["certificate-authority"])
        self._login, self._dice = {"Authorization": f"Bearer {token}"}, random.Random(0)
        self.pods = list(self._names())

    def _call(self, method: str, path: str, body: object = None) -> Any:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = self._http.request(method, path, json=body, headers=self._login | {"Content-Type": content})
        if reply.status >= 300:
            raise SystemExit(f"{method} {path}: {reply.data.decode()}")
        return reply.json()

    def _names(self) -> Iterator[tuple[str, str]]:
        page = {"metadata": {"continue": ""}}
        while (token := page["metadata"].get("continue")) is not None:
            page = listed = self._call("GET", f"/api/v1/pods?limit=2000&continue={token}")
            yield from ((each["metadata"]["namespace"], each["metadata"]["name"]) for each in listed["items"])

    def replace_one(self) -> str:
        """By a copy with a new name, which it returns with the namespace. A Job's pod comes with a new Job."""
        namespace, name = self.pods[number := self._dice.randrange(len(self.pods))]
        path, new = f"/api/v1/namespaces/{namespace}/pods", f"{name.partition('.')[0]}.{time.time_ns():x}"
        old = self._call("DELETE", f"{path}/{name}?gracePeriodSeconds=0")
        metadata = {key: old["metadata"].get(key) for key in ("labels", "annotations", "ownerReferences")}
        for owner in metadata["ownerReferences"] or ():
            owner |= {"name": new} if owner["kind"] == "Job" else {}
        made = self._call("POST", path, {"metadata": metadata | {"name": new}, "spec": old["spec"]})
        started = {"startTime": made["metadata"]["creationTimestamp"]} if "startTime" in old["status"] else {}
        self._call("PATCH", f"{path}/{new}/status", {"status": old["status"] | started})
        self.pods[number] = namespace, new
        return f"{namespace}/{new}"

    def run_for_a_minute(self) -> None:
        started, count = time.monotonic(), max(len(self.pods) // 100, 1)
        for done in range(1, count + 1):
            self.replace_one()
            time.sleep(max(started + 60 * done / count - time.monotonic(), 0))


def used_below(parent: int) -> tuple[float, float]:
    """The CPU seconds and resident MB of all of a process's descendants."""
    stats = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            stats[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
    family = [parent]
    for pid in family:
        family += [child for child, stat in stats.items() if int(stat[1]) == pid]
    ticks = sum(int(each) for pid in family[1:] for each in stats[pid][11:15])
    pages = sum(int(stats[pid][21]) for pid in family[1:])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def seconds_until_shown(pages: urllib3.HTTPConnectionPool, pod: str) -> float:
    started = time.monotonic()
    while pages.request("GET", f"{API}pods/{pod}/").status != 200:
        time.sleep(0.5)
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path)
    parser.add_argument("--minutes", type=int, default=60)
    given = parser.parse_args()
    config = json.loads(given.kubeconfig.read_text())
    churn, cluster = Churn(config), config["clusters"][0]["cluster"]

    with tempfile.TemporaryDirectory() as folder, ByteCounter(cluster["server"]) as counter:
        cluster["server"] = f"https://127.0.0.1:{counter.server_address[1]}"
        (counted := Path(folder, "kubeconfig")).write_text(json.dumps(config))
        seconds_for(sys.executable, "-c", DOWNLOAD, str(counted))
        whole = counter.received
        print(f"A download is {whole / 1e6:.0f} MB", flush=True)
        start = partial(subprocess.Popen, env=os.environ | {"HEADROOM_DATA_DIR": folder})
        with served(lambda *words: start([HEADROOM, *words, "--kubeconfig", str(counted)])) as pages:
            seconds_until_shown(pages, "/".join(churn.pods[0]))
            cpus, downloads, memories = [], [], []
            for minute in range(1, given.minutes + 1):
                started, received, (before, _) = time.monotonic(), counter.received, used_below(os.getpid())
                churn.run_for_a_minute()
                (after, memory), minutes = used_below(os.getpid()), (time.monotonic() - started) / 60
                # A slow server stretches the minute. CPU goes by the clock, and bytes by the pods replaced.
                cpu, share = (after - before) / minutes, (counter.received - received) / whole
                cpus.append(cpu)
                # After every minute, since a machine's speed drifts.
                downloads.append(seconds_for(sys.executable, "-c", DOWNLOAD, str(given.kubeconfig)))
                memories.append(memory)
                print(
                    f"Minute {minute} ({60 * minutes:.0f} s): {cpu:.1f} s of CPU a minute, "
                    f"a download {downloads[-1]:.1f} s; {share:.1%} of its bytes; {memory:.0f} MB",
                    flush=True,
                )
            # Each change follows a snapshot at once, and so waits the longest.
            slowest = max(seconds_until_shown(pages, churn.replace_one()) for _ in range(4))
    late, middle = (statistics.median(each) for each in (memories[-10:], memories[len(memories) // 4 :][:10]))
    ratio = statistics.mean(cpus) / statistics.median(downloads)
    print(f"CPU: {ratio:.2f} × the download a minute. A change shows within {slowest:.1f} s")
    print(f"Memory in the last ten minutes: {late / middle:.2f} × that after the first quarter of the run")


if __name__ == "__main__":
    main()
