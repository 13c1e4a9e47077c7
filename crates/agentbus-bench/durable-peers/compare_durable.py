#!/usr/bin/env python3
"""Compares durable requests on agentbus, Restate, LangGraph and DBOS, with every commit synced.

Each of 256 callers adds 1 to a counter of its own, with a new idempotency key each time, and checks the reply.
agentbus and Restate are behind HTTP on loopback, with a connection for each caller. LangGraph and DBOS are called
in-process. Each peer has the number of partitions or threads that was fastest in a short trial. Each measurement has
new processes, and a new data folder under the target folder. It needs cargo, npm, and Linux with `unshare` and `ip`.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "durable-peers"
PROGRAM = TARGET / "release/durable-peers"
RESTATE_VERSION = "1.8.1"
RESTATE = TARGET / f"restate-{RESTATE_VERSION}"
RESTATE_PROGRAM = "node_modules/@restatedev/restate-server-*/bin/restate-server"
# Seconds, which follow a warm-up that is a third as long.
ROUND, TRIAL = 3, 1
PARTITIONS = (1, 4, 24)
THREADS = (1, 4, 16)
# What is measured inherits no settings, such as a proxy or a place to send traces.
ENVIRONMENT = {"RESTATE_DISABLE_TELEMETRY": "true", "LANGSMITH_TRACING": "false"}
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# Gives the requests a second, given the seconds to measure for and an empty folder.
Side = Callable[[float, Path], float]


def install() -> None:
    run = partial(subprocess.run, check=True, stdout=sys.stderr)
    run([ROOT / "tests/setup/venv", TARGET / "venv", HERE / "requirements.txt"])
    if not any(RESTATE.glob(RESTATE_PROGRAM)):
        # A dependency's install script would report the installation.
        package = f"@restatedev/restate-server@{RESTATE_VERSION}"
        run(["npm", "install", "--prefix", RESTATE, "--ignore-scripts", "--no-audit", "--no-fund", package])
    # Not --locked, because the lock file has to follow the dependencies of agentbus.
    run(["cargo", "build", "--release", "--manifest-path", HERE / "Cargo.toml", "--target-dir", TARGET])


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def rate_from(*command: object) -> float:
    return float(subprocess.check_output([*map(str, command)], env=ENVIRONMENT, timeout=120))


def retry(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while True:
        try:
            attempt()
            return
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


@contextmanager
def server(port: int, *command: object) -> Iterator[None]:
    with subprocess.Popen([*map(str, command)], env=ENVIRONMENT, stdout=sys.stderr) as process:

        def connect() -> None:
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} ended with status {process.returncode}")
            socket.create_connection(("127.0.0.1", port)).close()

        try:
            retry(connect)
            yield
        finally:
            process.kill()


def post(port: int, path: str, body: object) -> None:
    headers = {"content-type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), headers)
    HTTP.open(request, timeout=30).close()


def agentbus(seconds: float, folder: Path) -> float:
    [port] = free_ports(1)
    with server(port, PROGRAM, "agentbus", port, folder / "tally.db"):
        return rate_from(PROGRAM, "load", port, seconds / 3, seconds)


def restate(partitions: int, seconds: float, folder: Path) -> float:
    service, node, admin, ingress = free_ports(4)
    config = folder / "restate.toml"
    # The log is synced by default too.
    config.write_text(f"""
        log-filter = "error,octocrab=off"
        default-num-partitions = {partitions}
        admin.bind-port = {admin}
        ingress.bind-port = {ingress}
        log-server.rocksdb-disable-wal-fsync = false
    """)
    command = [next(RESTATE.glob(RESTATE_PROGRAM)), "--no-logo", "--config-file", config, "--base-dir", folder]
    network = ["--listen-mode", "tcp", "--bind-ip", "127.0.0.1", "--advertised-host", "127.0.0.1", "--bind-port", node]
    with server(service, PROGRAM, "restate", service), server(admin, *command, *network):
        retry(lambda: post(admin, "/deployments", {"uri": f"http://127.0.0.1:{service}"}))
        retry(lambda: post(ingress, "/Tally/ready/add", 1))
        return rate_from(PROGRAM, "load", ingress, seconds / 3, seconds)


def in_process(peer: str, threads: int, seconds: float, folder: Path) -> float:
    python = TARGET / "venv/bin/python"
    return rate_from(python, HERE / "in_process.py", peer, folder / "tally.db", threads, seconds / 3, seconds)


def measure(name: str, side: Side, seconds: float) -> float:
    with tempfile.TemporaryDirectory(dir=TARGET) as folder:
        rate = side(seconds, Path(folder))
    print(f"{name}: {rate:,.0f} a second", file=sys.stderr)
    return rate


def fastest(sides: dict[str, Side]) -> dict[str, Side]:
    best = max(sides, key=lambda name: measure(f"trial of {name}", sides[name], TRIAL))
    return {best: sides[best]}


def compare(rounds: int) -> None:
    sides: dict[str, Side] = {"agentbus, over HTTP": agentbus}
    sides |= fastest({f"Restate, over HTTP, partitions = {n}": partial(restate, n) for n in PARTITIONS})
    for peer in ("LangGraph", "DBOS"):
        sides |= fastest({f"{peer}, in-process, threads = {n}": partial(in_process, peer, n) for n in THREADS})

    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            rates[name].append(measure(name, side, ROUND))

    ours = statistics.median(next(iter(rates.values())))
    print("| Runtime | Requests a second | Range | agentbus's ratio |\n|---|--:|--:|--:|")
    for name, runs in rates.items():
        median = statistics.median(runs)
        print(f"| {name} | {median:,.0f} | {min(runs):,.0f} to {max(runs):,.0f} | {ours / median:,.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", metavar="ROUNDS", type=int, nargs="?", default=3)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("ROUNDS must be at least 1")
    if options.isolated:
        compare(options.rounds)
        return
    install()
    # Restate asks GitHub for its latest release and has no setting against it, so measure with only loopback.
    isolate = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.execvp("unshare", [*isolate, sys.executable, __file__, "--isolated", str(options.rounds)])


if __name__ == "__main__":
    main()
