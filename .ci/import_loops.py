#!/usr/bin/env python3
"""Fails if modules of a crate import each other in a loop, and names them."""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Module = tuple[str, ...]

ROOT = Path(__file__).resolve().parent.parent
IMPORT = re.compile(r"^\s*use ([^;]*);", re.MULTILINE)
EXPORT = re.compile(r"pub(?:\([^)]*\))? use ([^;]*);")
# Comments, and the places where a path is no use of its module or has been counted.
IGNORED = re.compile(r"//[^\n]*|(?:pub(?:\([^)]*\))? )?\buse [^;]*;|pub\(in [^)]*\)")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")


def paths(tree: str) -> Iterator[list[str]]:
    """The paths in a `use` tree such as `a::{b, c::d as e}`."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    for token in re.findall(r"\w+|[{},]", re.sub(r"\bas \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        path = [] if token in "{,}" else [*path, token]


def home(sources: dict[Module, str], module: Module, path: list[str]) -> Module | None:
    """The module that defines what `path` names in `module`, unless that is in another crate."""
    if path[0] == "crate":
        module, path = (), path[1:]
    elif path[0] != "super" and (*module, path[0]) not in sources:
        return None
    while path and (path[0] == "super" or (*module, path[0]) in sources):
        module, path = module[:-1] if path[0] == "super" else (*module, path[0]), path[1:]
    exports = (it for tree in EXPORT.findall(sources.get(module, "")) for it in paths(tree))
    export = next((it for it in exports if path[:1] == it[-1:] and len(it) > 1), None)
    return home(sources, module, export) if export else module


def name(module: Module) -> str:
    return "::".join(module) or "crate"


def find_loop(folder: Path) -> list[str]:
    sources: dict[Module, str] = {}
    for file in folder.rglob("*.rs"):
        parts = file.relative_to(folder).with_suffix("").parts
        sources[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file.read_text()
    uses: dict[str, set[str]] = {name(module): set() for module in sources}
    for module, text in sources.items():
        for tree in IMPORT.findall(text) + INLINE_PATH.findall(IGNORED.sub("", text)):
            homes = (home(sources, module, path) for path in paths(tree))
            uses[name(module)] |= {name(it) for it in homes if it is not None} - {name(module)}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main() -> int:
    loops = {folder: find_loop(folder) for folder in sorted(ROOT.glob("crates/*/src"))}
    for folder, loop in loops.items():
        if loop:
            print(f"{folder.relative_to(ROOT)} has an import loop: {' -> '.join(loop)}", file=sys.stderr)
    return int(any(loops.values()))


if __name__ == "__main__":
    sys.exit(main())
