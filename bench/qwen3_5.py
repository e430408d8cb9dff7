"""A LoRA step of a model shaped like Qwen3.5-0.8B, beside transformers' own PyTorch path."""

import json
import sys
import tempfile
from pathlib import Path

from budgets import write_text
from lora import Comparison, report_beside_peft, with_weights

LENGTH = 1024
COMPARISON = Comparison("qwen3.5-0.8b", steps=2, rounds=3, speedup=1.5, memory_share=0.5)
CONFIG = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248320,
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def report_qwen3_5() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(CONFIG))
        keys = with_weights(folder, write_text(Path(folder), LENGTH))
        return report_beside_peft(COMPARISON, folder, keys, LENGTH)


if __name__ == "__main__":
    sys.exit(0 if report_qwen3_5() else 1)
