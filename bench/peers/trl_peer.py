"""Train LoRA adapters on chats with TRL's SFTTrainer, as `gradatim train` does.

It writes each step's time, tokens and loss to OUTPUT/metrics.jsonl.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from datasets import Dataset  # type: ignore[import-not-found]
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer  # type: ignore[import-not-found]


class Clock(TrainerCallback):
    """Times a step from its forward pass to its update, and so leaves out loading and logging."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._start = 0.0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self._start = time.perf_counter()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.seconds.append(time.perf_counter() - self._start)


def read_chats(path: Path) -> Any:
    """As prompts and completions, of which TRL learns only the completion."""
    chats = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    return Dataset.from_list([{"prompt": chat[:-1], "completion": chat[-1:]} for chat in chats])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    for name in ("--rank", "--batch", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--lr", type=float, required=True)
    args = parser.parse_args()
    config = SFTConfig(
        output_dir=str(args.output),
        max_steps=args.steps,
        per_device_train_batch_size=args.batch,
        train_sampling_strategy="sequential",
        learning_rate=args.lr,
        lr_scheduler_type="cosine",
        weight_decay=0.01,
        optim="adamw_torch_fused",
        # On a CPU with no bf16 instructions and enough memory, these two only cost time.
        bf16=False,
        gradient_checkpointing=False,
        model_init_kwargs={"dtype": "float32"},
        use_cpu=True,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    lora = LoraConfig(
        r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    clock = Clock()
    trainer = SFTTrainer(
        args.model, config, train_dataset=read_chats(args.data), peft_config=lora, callbacks=[clock]
    )
    trainer.train()
    trainer.save_model()
    with (args.output / "metrics.jsonl").open("w") as metrics:
        before = 0
        for seconds, log in zip(clock.seconds, trainer.state.log_history, strict=False):
            tokens, before = log["num_tokens"] - before, log["num_tokens"]
            row = {"seconds": seconds, "tokens": tokens, "loss": log["loss"]}
            print(json.dumps(row), file=metrics)


if __name__ == "__main__":
    main()
