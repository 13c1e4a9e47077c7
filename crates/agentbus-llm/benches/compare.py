#!/usr/bin/env python3
"""Compares the CPU time of a tool-calling turn in agentbus-llm and in autogen-agentchat.

In a turn, an agent with no history is asked a question, calls the model, runs the one tool that it asks for, and
calls the model again for the answer. The model is a mock on loopback in this process, and answers at once. Each side
reports its own process's user and system time, after 50 turns to warm up. The exit status is 1 unless agentbus takes
at most a 25th of the time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
TARGET_RATIO = 25


class Mock(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        message: dict[str, object]
        if last["role"] == "tool":
            finish, message = "stop", {"role": "assistant", "content": f"Go: {last['content']}"}
        else:
            function = {"name": "get_weather", "arguments": '{"city": "Oslo"}'}
            calls = [{"id": "call_1", "type": "function", "function": function}]
            finish, message = "tool_calls", {"role": "assistant", "content": None, "tool_calls": calls}
        reply = {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": "mock",
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 60, "completion_tokens": 15, "total_tokens": 75},
        }
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def run(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=1000)
    options = parser.parse_args()
    if min(options.runs, options.turns) < 1:
        parser.error("--runs and --turns must be at least 1")

    venv = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "autogen-venv"
    run(ROOT / "tests/setup/venv", venv, HERE / "requirements.txt")
    cargo = ["cargo", "bench", "--locked", "-p", "agentbus-llm", "--bench", "turn"]
    run(*cargo, "--no-run")
    sides = {
        "agentbus-llm": [*cargo, "--quiet", "--"],
        "autogen-agentchat": [str(venv / "bin/python"), str(HERE / "autogen_turn.py")],
    }

    server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(options.runs):
        for name, command in sides.items():
            times[name].append(float(run(*command, url, str(options.turns))) * 1e6)
    server.shutdown()

    for name, runs in times.items():
        print(f"{name:18} {statistics.median(runs):8.0f} µs of CPU a turn ({min(runs):.0f} to {max(runs):.0f})")
    ours, theirs = (statistics.median(runs) for runs in times.values())
    print(f"ratio {theirs / ours:.1f}; the target is {TARGET_RATIO}")
    return 0 if theirs >= ours * TARGET_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
