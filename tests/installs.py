"""python -m tests.installs PYTHON…: install the last commit as users would, and open the demo's pages.

Each Python gets it from a wheel and from a git URL, with the newest dependencies. The first also gets it as the
Dockerfile does. It downloads every package, so `make test` leaves it out.
"""

import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import urllib3

from tests.support.servers import ROOT, eventually, free_port, process

PIP = "-m", "pip", "--quiet", "--disable-pip-version-check"


def run(*command, cwd=None):
    subprocess.run(command, check=True, cwd=cwd)


def open_the_demo(headroom, folder):
    """The overview, and all that it links to on this server: pages, styles, scripts and data."""
    address, log = f"127.0.0.1:{free_port()}", folder / "log"
    env = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    with process([headroom, "serve", "--demo", "--bind", address], log, signal.SIGTERM, env=env, cwd=folder) as server:
        eventually(lambda: server.poll() is not None or "headroom is at" in log.read_text(), "headroom serve", 300)
        assert server.poll() is None, log.read_text()
        overview = urllib3.request("GET", f"http://{address}/clusters/demo/", timeout=60).data.decode()
        assert "can never fit" in overview, log.read_text()
        links = {link.replace("&amp;", "&") for link in re.findall(r'(?:href|src|data-\w+)="(/[^"#]*)', overview)}
        for link in (links := links | {"/api/docs/", "/api/schema/", "/metrics"}):
            assert urllib3.request("GET", f"http://{address}{link}", timeout=60).status == 200, link + log.read_text()
    assert server.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()
    return len(links)


def main(pythons):
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        run("git", "clone", "--quiet", ROOT, work / "clone")
        run(sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", work, work / "clone")
        (work / "image").mkdir()
        for names, target in re.findall(r"^COPY (?!--from)(.+) (\S+)$", (work / "clone/Dockerfile").read_text(), re.M):
            run("cp", "-R", *names.split(), work / "image" / target, cwd=work / "clone")
        ways = {"a wheel": [*work.glob("*.whl")], "a git URL": [f"git+file://{work}/clone"]}
        cases = [(python, way, words) for python in pythons for way, words in ways.items()]
        cases.append((pythons[0], "the Dockerfile's files", ["--constraint", "constraints.txt", "."]))
        for number, (python, way, words) in enumerate(cases):
            venv = work / str(number)
            run(python, "-m", "venv", venv)
            run(venv / "bin/python", *PIP, "install", "--no-compile", *words, cwd=work / "image")
            print(f"{python}, from {way}: {open_the_demo(venv / 'bin/headroom', venv)} addresses work", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
