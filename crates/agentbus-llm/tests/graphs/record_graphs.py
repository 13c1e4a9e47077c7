"""Runs graphs on AutoGen's GraphFlow, and writes who spoke after whom to `recorded.json`.

Run it with `autogen-agentchat==0.7.5` installed. The tests read the file, and need no Python.
"""

import asyncio
import json
import random
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from autogen_agentchat.agents import BaseChatAgent
from autogen_agentchat.base import Response
from autogen_agentchat.messages import BaseChatMessage, TextMessage
from autogen_agentchat.teams import DiGraphBuilder, GraphFlow
from autogen_core import CancellationToken

MAX_TURNS = 12

# `a>b` is an edge, `a>b:X` is taken if `a` says X, and `a>b:` if none of its conditions holds. `<` in place of `>`
# marks one that closes a loop, for which AutoGen needs an activation group. Then come the nodes that speak on any
# edge, and what a node says each time, of which the last is repeated.
BY_HAND = {
    "two in sequence": ("a>b", "", {}),
    "five in sequence": ("a>b b>c c>d d>e", "", {}),
    "fan-out": ("a>b a>c a>d", "", {}),
    "two starts": ("a>c b>c", "", {}),
    "two graphs in one": ("a>b c>d d>e", "", {}),
    "diamond": ("a>b a>c b>d c>d", "", {}),
    "diamond on any": ("a>b a>c b>d c>d", "d", {}),
    "uneven diamond": ("a>b b>c c>e a>d d>e", "", {}),
    "uneven diamond on any": ("a>b b>c c>e a>d d>e e>f", "e", {}),
    "short cut": ("a>b b>c a>c", "", {}),
    "first branch": ("a>b:X a>c:Y", "", {"a": ["X"]}),
    "second branch": ("a>b:X a>c:Y", "", {"a": ["Y"]}),
    "both branches": ("a>b:X a>c:Y b>d c>d", "", {"a": ["X Y"]}),
    "no branch": ("a>b:X a>c:Y", "", {"a": ["Z"]}),
    "else": ("a>b:X a>c:", "", {"a": ["Z"]}),
    "branches that meet": ("a>b:X a>c: b>d c>d", "d", {"a": ["X"]}),
    "branches that never meet": ("a>b:X a>c: b>d c>d", "", {"a": ["X"]}),
    "review loop": ("a>b b>c:X b<a:", "", {"b": ["Z", "Z", "X"]}),
    "loop after a start": ("a>b b>c c<b:Y c>d:X", "", {"c": ["Y", "X"]}),
    "loop on itself": ("a>b b<b:Y b>c:X", "", {"b": ["Y", "Y", "X"]}),
    "loop around a diamond": ("a>b a>c b>d c>d d<a:Y d>e:X", "", {"d": ["Y", "X"]}),
    "two ways back": ("a>b b>c:Y b>d:Z b>e:X c<b d<b", "b", {"b": ["Y", "Z", "X"]}),
    "both ways back": ("a>b b>c:Y b>d:Y b>e:X c<b d<b", "", {"b": ["Y", "Y", "X"]}),
    "loop in a loop": ("a>b b>c c<b:Y c>d:X d<a:Y d>e:X", "", {"c": ["Y", "X"], "d": ["Y", "X"]}),
    "loop beside a branch": ("a>b a>e b>c c<b:Y c>d:X d>f e>f", "", {"c": ["Y", "Y", "X"]}),
    "loop to the limit": ("a>b b>c:X b<a:", "", {"b": ["Z"]}),
}


def at_random(seed: int) -> tuple[str, str, dict[str, list[str]]]:
    """One with no loop. Only its last nodes speak on any edge, as AutoGen counts two edges from one node as a join."""
    rng = random.Random(seed)
    nodes = "abcdefgh"[: rng.randint(5, 8)]
    edges, says = [], {}
    for n, node in enumerate(nodes[:-2]):
        targets = rng.sample(nodes[n + 1 :], rng.randint(1, 2))
        words = [f":{rng.choice('XXY')}" if n % 3 == 1 else "" for _ in targets]
        edges += [f"{node}>{to}{word}" for to, word in zip(targets, words, strict=True)]
        says[node] = [rng.choice(["X", "X", "X Y"])]
    text = " ".join(edges)
    return text, "".join(node for node in nodes[-2:] if node in text and rng.random() < 0.5), says


class Speaker(BaseChatAgent):  # type: ignore[misc]
    def __init__(self, name: str, lines: list[str], spoken: dict[str, list[str]]) -> None:
        super().__init__(name, name)
        self.lines, self.spoken, self.count = lines, spoken, 0
        self.heard: list[str] = []

    @property
    def produced_message_types(self) -> Sequence[type[BaseChatMessage]]:
        return [TextMessage]

    async def on_messages(self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken) -> Response:
        self.heard += [it.to_text().split()[0] for it in messages if it.source != "user"]
        line = self.lines[min(self.count, len(self.lines) - 1)]
        self.count += 1
        label = f"{self.name}{self.count}"
        self.spoken[label] = sorted(self.heard)
        return Response(chat_message=TextMessage(source=self.name, content=f"{label} {line}"))

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        pass


async def record(name: str, edges: str, on_any: str, says: dict[str, list[str]]) -> dict[str, object]:
    spoken: dict[str, list[str]] = {}
    parsed = [(it[0], it[2], it[1] == "<", it[4:] if ":" in it else None) for it in edges.split()]
    nodes = dict.fromkeys(node for source, target, _, _ in parsed for node in (source, target))
    agents = [Speaker(node, says.get(node, [""]), spoken) for node in nodes]
    builder = DiGraphBuilder()
    for agent in agents:
        builder.add_node(agent)
    for source, target, closes_loop, word in parsed:
        words = [it[3] for it in parsed if it[0] == source and it[3]]

        def otherwise(message: BaseChatMessage, words: list[str] = words) -> bool:
            return not any(it in message.to_text() for it in words)

        builder.add_edge(
            source,
            target,
            condition=otherwise if word == "" else word,
            activation_group="loop" if closes_loop else None,
            activation_condition="any" if target in on_any else "all",
        )
    if all(any(it[1] == node for it in parsed) for node in nodes):
        builder.set_entry_point("a")
    await GraphFlow([*agents], graph=builder.build(), max_turns=MAX_TURNS).run(task="go")
    return {"name": name, "edges": edges, "on_any": on_any, "says": says, "heard": dict(sorted(spoken.items()))}


async def main() -> None:
    assert version("autogen-agentchat") == "0.7.5"
    graphs = BY_HAND | {f"seed {seed}": at_random(seed) for seed in range(14)}
    lines = [json.dumps(await record(name, *graph)) for name, graph in graphs.items()]
    Path(__file__).with_name("recorded.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


asyncio.run(main())
