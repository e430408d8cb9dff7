"""The files that `gradatim train` reads and writes."""

import json
import statistics
from pathlib import Path
from typing import Any

from peers.workloads import Llama


def write_config(folder: Path, w: Llama, **more: float | str) -> None:
    """A folder that has no weights gets random ones."""
    config = {
        "model_type": "llama",
        "vocab_size": w.vocab,
        "hidden_size": w.hidden,
        "intermediate_size": w.ffn,
        "num_hidden_layers": w.layers,
        "num_attention_heads": w.heads,
        "num_key_value_heads": w.kv_heads,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config | more))


def read_metrics(output: str | Path) -> list[Any]:
    return [json.loads(line) for line in Path(output, "metrics.jsonl").read_text().splitlines()]


def median_step(output: str | Path) -> float:
    """The first also pays for fresh memory."""
    return statistics.median(float(row["seconds"]) for row in read_metrics(output)[1:])
