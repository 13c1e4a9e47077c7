#!/usr/bin/env python3
"""Runs every peer on every workload, interleaved, and prints a markdown table of medians."""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

Measurement = dict[str, Any]
# Workload, threads and peer.
Key = tuple[str, int, str]

WORKLOADS = ["ask", "tell", "ping_pong", "ring", "fan_out", "fan_out_native", "sessions", "spawn", "cpu"]
WORKLOADS += ["nested", "waiting", "default_topic"]
RUST = ["tokio", "ractor", "kameo", "actix", "actix-split", "kompact", "elfo", "stakker", "floor"]
# n of a short trial run, for the workloads whose n is only a repeat count.
TRIAL_N = {"ask": 10_000, "tell": 200_000, "ping_pong": 20_000, "ring": 20_000, "fan_out": 100, "fan_out_native": 100}
TRIAL_N |= {"nested": 5_000, "default_topic": 20_000}


def run(command: list[str], peer: str, workload: str, threads: int, n: int | None) -> Measurement | None:
    """One measurement, or None where the combination does not exist (exit status 2)."""
    argv = [*command, peer, workload, "--threads", str(threads), *(["--n", str(n)] if n else [])]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)
    if done.returncode == 2:
        return None
    if done.returncode != 0:
        sys.exit(f"{shlex.join(argv)} failed:\n{done.stderr}")
    measurement: Measurement = json.loads(done.stdout)
    return measurement


def short(value: float) -> str:
    return f"{value / 1e6:.3g}M" if value >= 999_500 else f"{value / 1e3:.3g}k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, help="the built `peers` program")
    parser.add_argument("--python", help="a Python that has autogen-core==0.7.5")
    parser.add_argument(
        "--extra", action="append", default=[], metavar="PEER=COMMAND", help="another program with the same CLI"
    )
    parser.add_argument("--peers", help="comma-separated subset")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--threads", default="1,2")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.35, help="aim for runs of this length")
    parser.add_argument("--raw", type=argparse.FileType("w"), help="also write every measurement here")
    args = parser.parse_args()

    commands = {peer: [args.bin] for peer in RUST}
    if args.python:
        commands["autogen"] = [args.python, str(Path(__file__).with_name("autogen_peer.py"))]
    for extra in args.extra:
        peer, command = extra.split("=", 1)
        commands[peer] = shlex.split(command)
    peers = args.peers.split(",") if args.peers else list(commands)
    rows = [(w, int(t)) for w in args.workloads.split(",") for t in args.threads.split(",")]

    sizes: dict[Key, int | None] = {}
    for workload, threads in rows:
        for peer in peers:
            n = None if peer == "autogen" else TRIAL_N.get(workload)
            if n:
                trial = run(commands[peer], peer, workload, threads, n)
                if not trial:
                    continue
                n = max(1, int(n * args.seconds / trial["seconds"]))
            sizes[workload, threads, peer] = n

    results: dict[Key, list[Measurement]] = {}
    for number in range(args.runs):
        print(f"round {number + 1} of {args.runs}", file=sys.stderr)
        for workload, threads in rows:
            for peer in random.sample(peers, len(peers)):
                key = workload, threads, peer
                if key not in sizes:
                    continue
                result = run(commands[peer], peer, workload, threads, sizes[key])
                if not result:
                    del sizes[key]
                    continue
                results.setdefault(key, []).append(result)
                if args.raw:
                    print(json.dumps(result), file=args.raw, flush=True)

    def cell(key: Key, field: str) -> str:
        values = [result[field] for result in results.get(key, [])]
        if not values:
            return "-"
        median = statistics.median(values)
        if field == "bytes_per_agent":
            return f"{median:,.0f}"
        return f"{short(median)} ±{100 * statistics.median(abs(v - median) for v in values) / median:.0f}%"

    def print_row(title: str, workload: str, threads: int, field: str) -> None:
        cells = " | ".join(cell((workload, threads, peer), field) for peer in peers)
        print(f"| {title} | {threads} | {cells} |")

    print(f"Operations per second: median of {args.runs} runs ± median absolute deviation.\n")
    print("| workload | threads | " + " | ".join(peers) + " |")
    print("|---|---|" + "---:|" * len(peers))
    for workload, threads in rows:
        print_row(workload, workload, threads, "ops_per_second")
    for workload, threads in rows:
        if workload == "spawn":
            print_row("bytes per agent", workload, threads, "bytes_per_agent")
    if any(workload == "default_topic" for workload, _ in rows):
        print("\nThe Rust peers have no default_topic; its baseline is their ping_pong.")


if __name__ == "__main__":
    main()
