"""Measures reading chats, as `data.show` does it: parsing, templates, tokens and loss masks.

Each chat has four messages and about 1 kB. The time to start is taken off.
"""

import argparse
import json
import random
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from running import table, verdict

TARGET_SECONDS_PER_MB = 0.2
# English with some code in it: the manual that comes with Python.
WORDS = " ".join(topics.values()).split()
SCHEMA = {"type": "object", "properties": {"query": {"type": "string", "description": "Words"}}}
SEARCH = {"name": "search", "description": "Searches the manual.", "parameters": SCHEMA}


def says(role: str, words: int, draw: random.Random) -> dict[str, Any]:
    start = draw.randrange(len(WORDS) - words)
    return {"role": role, "content": " ".join(WORDS[start : start + words])}


def plain_chat(draw: random.Random) -> dict[str, Any]:
    turns = [("user", 20), ("assistant", 50)] * 2
    return {"messages": [says(role, words, draw) for role, words in turns]}


def chat_with_a_call(draw: random.Random) -> dict[str, Any]:
    question = says("user", 10, draw)
    function = {"name": "search", "arguments": json.dumps({"query": question["content"]})}
    call = {"id": "call00001", "type": "function", "function": function}
    messages = [
        question,
        {"role": "assistant", "tool_calls": [call]},
        says("tool", 30, draw) | {"tool_call_id": call["id"]},
        says("assistant", 30, draw),
    ]
    return {"messages": messages, "tools": [{"type": "function", "function": SEARCH}]}


def write(path: Path, count: int, make: Callable[[random.Random], dict[str, Any]]) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        file.writelines(json.dumps(make(draw)) + "\n" for _ in range(count))


def seconds_to_read(model: str, path: Path) -> float:
    """Processor time."""
    keys = [f"model.name={model}", f"data.train={path}", "data.length=512", "data.show=1"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(["gradatim", "train", *keys], stdout=subprocess.DEVNULL, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder; its weights are not read")
    parser.add_argument("--chats", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--tools", action="store_true", help="for a template that prints calls")
    arguments = parser.parse_args()
    make = chat_with_a_call if arguments.tools else plain_chat
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chats.jsonl")
        write(path, 1, make)
        start = seconds_to_read(arguments.model, path)
        for count in arguments.chats:
            write(path, count, make)
            mb = path.stat().st_size / 1e6
            seconds = seconds_to_read(arguments.model, path) - start
            result = verdict(seconds < TARGET_SECONDS_PER_MB * mb, f"{10 * seconds / mb:.2f} s")
            rows.append([f"{count:,}", f"{mb:.1f} MB", f"{seconds:.2f} s", result])
    print(table(["Chats", "Size", "Time", "For 10 MB, against 2 s"], rows))


if __name__ == "__main__":
    main()
