#!/usr/bin/env python3
"""Keeps the `service` or the `bank` example under load, with clients that hang up and bad requests.

It fails on a wrong answer, a stall, or a leak of memory, files, threads or agents. It needs Linux.
"""

import argparse
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from typing import Any

CLIENTS = 16
# A client's mean pause, in seconds. It bounds the load at 800 operations a second.
PAUSE = 0.02
# An answer that takes this many seconds is a stall.
STALL = 20
# From the second quarter of the run, when the caches are full, to the last.
MAX_GROWTH_KB = 4096
ACCOUNTS = 200


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what} is {found!r}, not {wanted!r}")


def eventually(read: Callable[[], object], wanted: object, what: str) -> None:
    deadline = time.monotonic() + STALL
    while (found := read()) != wanted and time.monotonic() < deadline:
        time.sleep(0.1)
    expect(found, wanted, what)


class Client:
    """Does one operation at a time, each on connections of its own."""

    def __init__(self, address: str, number: int) -> None:
        self.address = address
        self.random = random.Random(number)
        self.done: Counter[str] = Counter()
        self.balances: Counter[str] = Counter()
        self.slowest = 0.0

    def open(self, path: str, body: Any) -> closing[HTTPConnection]:
        connection = HTTPConnection(self.address, timeout=STALL)
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, text, {"Content-Type": "application/json"})
        return closing(connection)

    def call(self, path: str, body: Any = None, status: int = 200) -> str:
        start = time.monotonic()
        with self.open(path, body) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        self.slowest = max(self.slowest, time.monotonic() - start)
        expect(response.status, status, f"the status of {path[:80]} ({text[:200]})")
        return text

    def hang_up(self, path: str, body: Any) -> None:
        with self.open(path, body):
            time.sleep(self.random.uniform(0, 0.004))

    def name(self) -> str:
        return f"{self.random.getrandbits(96):x}"

    def use_service(self) -> str:
        # Some conversations are shared by all clients, and the rest are new.
        path = f"/conversations/{self.random.choice([self.name(), self.random.randrange(8)])}/countdown"
        start, endless = self.random.randint(2, 60), {"from": 5000, "pause_ms": 5}
        kind = self.random.choices(["plain", "streamed", "hung up", "bad", "over the limit"], [50, 15, 20, 14, 1])[0]
        if kind == "plain":
            values = json.loads(self.call(path, {"from": start}))["values"]
            expect(values, list(range(start - 1, 0, -1)), "a count-down")
        elif kind == "streamed":
            text = self.call(f"{path}/stream", {"from": start})
            expect((text.count("event: value"), text.count("event: done")), (start - 1, 1), "a stream")
        elif kind == "hung up":
            self.hang_up(path + self.random.choice(["", "/stream"]), endless)
        elif kind == "bad":
            long_id = f"/conversations/{'x' * 5000}/countdown"
            bad = [(path, "{", 400), (path, {"from": -1}, 422), (path, " " * 2000, 413), (long_id, {"from": 2}, 400)]
            self.call(*self.random.choice(bad))
        else:
            self.call(path, {"from": 10**9}, 422)
        return kind

    def use_bank(self) -> str:
        payer, payee = (str(self.random.randrange(ACCOUNTS)) for _ in range(2))
        amount = self.random.randint(1, 1000)
        order = {"id": self.name(), "from": payer, "to": payee, "amount": amount}
        kind = self.random.choices(["plain", "hung up", "repeated", "conflicting", "bad"], [50, 20, 10, 5, 15])[0]
        if kind == "bad":
            bad = [("{", 400), (order | {"amount": "1"}, 422), (order | {"to": "x" * 5000}, 400), (" " * 66_000, 413)]
            self.call("/transfers", *self.random.choice(bad))
            return kind
        if kind == "hung up":
            self.hang_up("/transfers", order)
        self.call("/transfers", order)
        if kind == "repeated":
            self.call("/transfers", order)
        elif kind == "conflicting":
            self.call("/transfers", order | {"amount": amount + 1}, 409)
        self.balances[payer] -= amount
        self.balances[payee] += amount
        return kind

    def run(self, example: str, stop: Event) -> None:
        while not stop.wait(self.random.uniform(0, 2 * PAUSE)):
            self.done[self.use_bank() if example == "bank" else self.use_service()] += 1


def check_at_rest(example: str, clients: list[Client]) -> None:
    def get(path: str) -> Any:
        return json.loads(clients[0].call(path))

    if example == "bank":
        balances = [sum(client.balances[str(n)] for client in clients) for n in range(ACCOUNTS)]
        eventually(lambda: [get(f"/accounts/{n}")["balance"] for n in range(ACCOUNTS)], balances, "the ledger")
    else:
        at_rest = {("agents", 0), ("mailboxes", 0), ("scopes", 0), ("timers", 0)}
        eventually(lambda: {(name, get("/status")[name]) for name, _ in at_rest}, at_rest, "the status")


def soak(example: str, seconds: float, process: Path, address: str) -> None:
    def count(folder: str) -> int:
        return len(list((process / folder).iterdir()))

    def resident_kb() -> int:
        return int((process / "status").read_text().split("VmRSS:")[1].split()[0])

    files, threads, stop = count("fd"), count("task"), Event()
    memory: list[int] = []
    clients = [Client(address, number) for number in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        running = [pool.submit(client.run, example, stop) for client in clients]
        try:
            while len(memory) < 100 and not wait(running, seconds / 100, FIRST_EXCEPTION).done:
                memory.append(resident_kb())
        finally:
            stop.set()
        for client in running:
            client.result()

    early, late = statistics.median(memory[25:50]), statistics.median(memory[75:])
    done = sum((client.done for client in clients), Counter[str]())
    print(f"{done.total():,} operations: {dict(done)}")
    print(f"slowest answer: {max(client.slowest for client in clients):.2f} s")
    print(f"resident memory: {early:,.0f} kB in the second quarter, and {late:,.0f} kB in the last")
    check_at_rest(example, clients)
    eventually(lambda: count("fd"), files, "the number of open files")
    eventually(lambda: max(count("task"), threads), threads, "the number of threads")
    expect(late - early <= MAX_GROWTH_KB, True, f"that memory grew by at most {MAX_GROWTH_KB} kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["service", "bank"])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--program", help="the built example; by default, cargo builds it for release")
    args = parser.parse_args()

    # Cargo replaces itself with the program, so the process id is the program's.
    command = [args.program] if args.program else ["cargo", "run", "--release", "--quiet", "-p", args.example, "--"]
    with tempfile.TemporaryDirectory() as folder:
        command += ["--listen", "127.0.0.1:0", *(["--db", f"{folder}/bank.db"] if args.example == "bank" else [])]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                greeting = server.stdout.readline() if server.stdout else ""
                if "http://" not in greeting:
                    sys.exit(f"{args.example} did not start")
                soak(args.example, 60 * args.minutes, Path(f"/proc/{server.pid}"), greeting.split("http://")[1].strip())
                server.send_signal(signal.SIGINT)
                expect(server.wait(STALL), 0, "the exit status")
            finally:
                server.kill()
    print("no leak, no stall and no wrong answer")


if __name__ == "__main__":
    main()
