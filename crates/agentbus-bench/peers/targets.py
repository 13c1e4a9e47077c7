#!/usr/bin/env python3
"""Measure agentbus beside its peers in one run and compare each ratio with its target.

targets.py PEERS_PROGRAM AGENTBUS_BENCH_PROGRAM PYTHON_WITH_AUTOGEN RUNS
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

LIBRARIES = ["actix", "ractor", "kameo"]
# Each has a column, but no target is measured against it. stakker is a ceiling and has one thread.
OTHERS = ["kompact", "elfo", "stakker"]
# Least ratio to the fastest peer, hand-written tokio included, on one thread and on two.
TARGETS = {
    "ask": (1.8, 1.6),
    "nested": (1.7, 2.0),
    "sessions": (1.5, 1.3),
    "ping_pong": (1.2, 1.2),
    "ring": (1.2, 1.4),
    "spawn": (1.5, 1.2),
    "waiting": (1.0, 1.0),
    "tell": (1.0, 1.0),
    "fan_out": (1.0, 1.0),
    "default_topic": (0.9, 0.9),
    "cpu": (0.95, 0.95),
}
MOST_BYTES = 400
# The peers' workloads that a row is compared with, where that is not just the row's own.
BASELINES = {"default_topic": ["ping_pong"], "fan_out": ["fan_out", "fan_out_native"]}


def main() -> int:
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    with tempfile.NamedTemporaryFile("r") as raw:
        command = [sys.executable, str(Path(__file__).with_name("run.py")), "--bin", sys.argv[1]]
        command += [
            "--extra",
            f"agentbus={shlex.quote(sys.argv[2])}",
            "--peers",
            ",".join(["agentbus", "tokio", *LIBRARIES, *OTHERS, "autogen"]),
        ]
        command += ["--python", sys.argv[3], "--runs", sys.argv[4], "--seconds", "0.25", "--raw", raw.name]
        subprocess.run(command, check=True)
        results = [json.loads(line) for line in raw]

    rates: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    for result in results:
        rates[result["peer"], result["workload"], result["threads"]].append(result["ops_per_second"])

    def best(peers: list[str], workloads: list[str], threads: int) -> float:
        return max(statistics.median(rates[p, w, threads] or [0]) for p in peers for w in workloads)

    short = []
    columns = ["x fastest library", "x fastest peer", "target", *(f"x {peer}" for peer in OTHERS), "x AutoGen"]
    print(f"\n| workload | threads | {' | '.join(columns)} |")
    print("|---|---|" + "---:|" * len(columns))
    for workload, targets in TARGETS.items():
        for threads, target in enumerate(targets, 1):
            ours, theirs = best(["agentbus"], [workload], threads), BASELINES.get(workload, [workload])
            ratio = ours / best(["tokio", *LIBRARIES], theirs, threads)
            to_library = ours / best(LIBRARIES, theirs, threads)
            others = (best([peer], theirs, threads) for peer in OTHERS)
            to_others = " | ".join(f"{ours / rate:.2f}" if rate else "" for rate in others)
            # Its `cpu` does less work, so that row cannot be compared.
            autogen = 0 if workload == "cpu" else best(["autogen"], [workload], threads)
            to_autogen = f"{ours / autogen:,.0f}" if autogen else ""
            judged = f"{to_library:.2f} | {ratio:.2f} | {target}"
            print(f"| {workload} | {threads} | {judged} | {to_others} | {to_autogen} |")
            if ratio < target:
                short.append(f"{workload}/{threads} {ratio:.2f}")
    sizes = [r["bytes_per_agent"] for r in results if r["peer"] == "agentbus" and "bytes_per_agent" in r]
    if not sizes or statistics.median(sizes) > MOST_BYTES:
        short.append(f"bytes per agent {statistics.median(sizes) if sizes else 'missing'}")
    print(f"\n{len(short)} short: {', '.join(short)}" if short else "\nall targets met")
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
