#!/usr/bin/env python3
"""Measure messaging in the forms that the manual teaches, each beside its baseline in one run.

The exit status is 1 if a row misses its target.
"""

import argparse
import json
import math
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

Measurement = dict[str, Any]
# Workload, form and threads.
Key = tuple[str, str, int]
Results = dict[Key, list[Measurement]]

# Workload, form, the form that it is compared with, and the least ratio of their rates.
RATES = [
    ("service", "scoped", "by_hand", 1.5),
    ("service", "traced", "by_hand_traced", 1.5),
    ("service", "intervention", "by_hand", 1.0),
    ("service", "store", "scoped", 0.9),
    ("service", "transport", "scoped", 0.9),
    ("service", "console", "scoped", 0.95),
    ("service", "exported", "by_hand_exported", None),
    ("ask", "scope", "plain", 0.75),
    ("ask", "timeout", "plain", 0.75),
    ("ask", "token", "plain", 0.6),
    ("ask", "name", "plain", 0.65),
    ("ask", "intervention", "plain", 0.33),
    ("ask", "store", "plain", 0.9),
    ("ask", "transport", "plain", 0.9),
    ("ask", "exported", "by_hand_exported", None),
    ("hops", "scope", "plain", 0.8),
    ("hops", "intervention", "plain", 0.5),
    ("hops", "store", "plain", 0.9),
    ("hops", "transport", "plain", 0.9),
]
LOADS = ["pipelines", "backlog", "pairs"]
# The greatest ratio of a quiet agent's median latency to tokio's, by threads. No request may time out.
LATENCY_TARGETS = {1: 1.0, 2: None}
# Far longer than any run that works.
MAX_SECONDS = 120


class Row(NamedTuple):
    workload: str
    form: str
    baseline: str
    threads: int
    target: float | None

    @property
    def name(self) -> str:
        return f"{self.workload}/{self.form}/{self.threads}"

    @property
    def sides(self) -> tuple[Key, Key]:
        return (self.workload, self.form, self.threads), (self.workload, self.baseline, self.threads)


ROWS = [Row(work, form, base, threads, target) for work, form, base, target in RATES for threads in (1, 2)]
ROWS += [
    Row(load, form, "by_hand", threads, target)
    for load in LOADS
    for form in ("plain", "queued")
    for threads, target in LATENCY_TARGETS.items()
]


def build() -> str:
    command = ["cargo", "build", "--release", "--locked", "-p", "agentbus-bench", "--bin", "as_used"]
    command += ["--message-format=json-render-diagnostics"]
    done = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)
    events = map(json.loads, done.stdout.splitlines())
    return next(str(event["executable"]) for event in events if event.get("executable"))


def measure(program: str, workload: str, form: str, threads: int) -> Measurement:
    argv = [program, workload, form, "--threads", str(threads)]
    try:
        done = subprocess.run(argv, capture_output=True, text=True, timeout=MAX_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        sys.exit(f"{shlex.join(argv)} did not finish in {MAX_SECONDS} s")
    if done.returncode != 0:
        sys.exit(f"{shlex.join(argv)} failed:\n{done.stderr}")
    measurement: Measurement = json.loads(done.stdout)
    return measurement


def median(runs: list[Measurement], field: str) -> float:
    return statistics.median(float(run[field]) for run in runs)


def latency(runs: list[Measurement], percent: int) -> float:
    """In milliseconds, over all the runs, as one may have few requests. It is infinite if any timed out."""
    if any(run["timed_out"] for run in runs):
        return math.inf
    samples = sorted(float(sample) for run in runs for sample in run["microseconds"])
    return samples[math.ceil(len(samples) * percent / 100) - 1] / 1e3


def print_cells(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def print_rates(rows: list[Row], results: Results) -> list[str]:
    """Returns the rows that miss their targets."""
    missed = []
    print("| workload | form | threads | thousands a second | baseline | ratio | target |")
    print("|---|---|---|---:|---:|---:|---:|")
    for row in rows:
        ours, theirs = (median(results[side], "ops_per_second") / 1e3 for side in row.sides)
        rates = f"{ours:,.0f}", f"{row.baseline} {theirs:,.0f}"
        print_cells(row.workload, row.form, row.threads, *rates, f"{ours / theirs:.2f}", row.target or "")
        if row.target and ours / theirs < row.target:
            missed.append(f"{row.name} {ours / theirs:.2f}")
    print()
    return missed


def print_latencies(rows: list[Row], results: Results) -> list[str]:
    """Returns the rows that miss their targets."""

    def time(runs: list[Measurement], percent: int) -> str:
        value = latency(runs, percent)
        return f"{value:,.2f}" if math.isfinite(value) else "timeout"

    missed = []
    print("The latency of a quiet agent. A cell with two figures is agentbus / tokio.\n")
    print("| load | form | threads | median, ms | ratio | at most | p99, ms | ratio | requests | busy, a second |")
    print("|---|---|---|---:|---:|---:|---:|---:|---:|---:|")
    for row in rows:
        ours, theirs = sides = [results[side] for side in row.sides]
        ratios = [latency(ours, percent) / latency(theirs, percent) for percent in (50, 99)]
        shown = [f"{ratio:.2f}" if 0 < ratio < math.inf else "" for ratio in ratios]
        medians, tails = (" / ".join(time(runs, percent) for runs in sides) for percent in (50, 99))
        requests = " / ".join(str(sum(len(run["microseconds"]) for run in runs)) for runs in sides)
        busy = " / ".join(f"{median(runs, 'busy_per_second'):,.0f}" for runs in sides)
        figures = medians, shown[0], row.target or "", tails, shown[1], requests, busy
        print_cells(row.workload, row.form, row.threads, *figures)
        if timeouts := sum(run["timed_out"] for run in ours):
            missed.append(f"{row.name} timed out in {timeouts} of {len(ours)} runs")
        elif row.target and ratios[0] > row.target:
            missed.append(f"{row.name} {ratios[0]:.2f}")
    print()
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="?", type=int, default=5, help="how often to measure each form (default 5)")
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows whose workload/form/threads matches")
    parser.add_argument("--bin", help="a built `as_used` program, instead of building one")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("runs must be at least 1")
    try:
        rows = [row for row in ROWS if re.search(args.only, row.name)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not rows:
        parser.error(f"no row matches; the rows are {', '.join(row.name for row in ROWS)}")

    program = args.bin or build()
    results: Results = {side: [] for row in rows for side in row.sides}
    # Round by round, so that a drift in the machine's speed reaches both sides of a ratio.
    for number in range(args.runs):
        print(f"round {number + 1} of {args.runs}", file=sys.stderr)
        for key, runs in results.items():
            runs.append(measure(program, *key))

    missed = []
    if rates := [row for row in rows if row.workload not in LOADS]:
        missed += print_rates(rates, results)
    if latencies := [row for row in rows if row.workload in LOADS]:
        missed += print_latencies(latencies, results)
    print(f"{len(missed)} short: {', '.join(missed)}" if missed else "all targets met")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
