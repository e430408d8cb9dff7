"""Train a model for a few AdamW steps with Gradatim and with transformers, and compare.

scripts/with-env --dev python tests/python/parity.py distilbert/distilgpt2 book.txt --length 512
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_scheduler

IGNORED = -100
BOUNDS = {"first loss": 1e-4, "first gradient norm": 1e-3, "every loss": 1e-3}


@dataclass(frozen=True)
class Run:
    model: str
    text: Path
    length: int
    batch: int = 1
    steps: int = 10
    lr: float = 5e-5
    schedule: str = "constant"
    warmup: int = 0
    clip: float = 1.0
    weight_decay: float = 0.01


def train_with_gradatim(run: Run, output: Path, *more_keys: str) -> list[dict[str, float]]:
    keys = {
        "model.name": run.model,
        "model.dropout": 0,
        "data.train": run.text,
        "data.length": run.length,
        "data.shuffle": False,
        "train.batch": run.batch,
        "train.steps": run.steps,
        "optimizer.lr": run.lr,
        "optimizer.schedule": run.schedule,
        "optimizer.warmup": run.warmup,
        "optimizer.clip": run.clip,
        "optimizer.weight_decay": run.weight_decay,
        "output": output,
    }
    arguments = [*(f"{k}={v}" for k, v in keys.items()), *more_keys]
    subprocess.run(["gradatim", "train", *arguments], check=True)
    return [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]


def base_of(name: str) -> str:
    """The model itself, unless it is a folder with an adapter."""
    config = Path(name, "adapter_config.json")
    return json.loads(config.read_text())["base_model_name_or_path"] if config.exists() else name


def load_model(name: str) -> torch.nn.Module:
    model = AutoModelForCausalLM.from_pretrained(base_of(name), dtype=torch.float32)
    if base_of(name) != name:
        model = peft.PeftModel.from_pretrained(model, name, is_trainable=True)
    # Evaluation mode turns dropout off, and nothing else.
    return model.eval()


def chat_row(tokenizer: Any, messages: list[Any], length: int) -> list[list[int]]:
    """Tokens and labels, for a chat of one reply, which is learned through its end marker."""
    ids = tokenizer.apply_chat_template(messages, return_dict=False)
    start = len(
        tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
    )
    end = ids.index(tokenizer.eos_token_id, start) + 1
    labels = [token if start <= i < end else IGNORED for i, token in enumerate(ids)]
    return [(ids + [0] * length)[:length], (labels + [IGNORED] * length)[:length]]


def batches(run: Run) -> tuple[torch.Tensor, ...]:
    """Each is [rows, 2, length]: tokens and labels."""
    tokenizer = AutoTokenizer.from_pretrained(base_of(run.model))
    text = run.text.read_text(encoding="utf-8")
    if run.text.suffix == ".jsonl":
        chats = [json.loads(line)["messages"] for line in text.splitlines()]
        rows = torch.tensor([chat_row(tokenizer, chat, run.length) for chat in chats])
    else:
        ids = tokenizer(text).input_ids
        rows = torch.tensor(ids[: len(ids) - len(ids) % run.length]).view(-1, 1, run.length)
    return rows.expand(-1, 2, -1).split(run.batch)


def train_with_transformers(run: Run) -> tuple[list[dict[str, float]], torch.nn.Module]:
    model = load_model(run.model)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": run.weight_decay},
        {"params": [p for p in model.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=run.lr)
    name = "constant_with_warmup" if run.schedule == "constant" else run.schedule
    schedule = get_scheduler(name, optimizer, run.warmup, run.steps)
    data, metrics = batches(run), []
    for step in range(run.steps):
        tokens, labels = data[step % len(data)].unbind(1)
        loss = model(input_ids=tokens, labels=labels).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), run.clip or torch.inf)
        metrics.append({"loss": loss.item(), "grad_norm": norm.item()})
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return metrics, model


def errors(ours: list[dict[str, float]], theirs: list[dict[str, float]]) -> dict[str, float]:
    """The first two are relative; the last is the worse of absolute and relative."""
    losses = [(a["loss"], b["loss"]) for a, b in zip(ours, theirs, strict=True)]
    return {
        "first loss": abs(ours[0]["loss"] / theirs[0]["loss"] - 1),
        "first gradient norm": abs(ours[0]["grad_norm"] / theirs[0]["grad_norm"] - 1),
        "every loss": max(abs(a - b) / min(b, 1) for a, b in losses),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name, or the folder of a model or an adapter")
    parser.add_argument("text", type=Path, help="plain text, or a .jsonl file of chats")
    parser.add_argument("--length", type=int, default=512)
    run = Run(**vars(parser.parse_args()))
    with tempfile.TemporaryDirectory() as output:
        ours = train_with_gradatim(run, Path(output))
    theirs, _ = train_with_transformers(run)
    print("step  loss (Gradatim, transformers)  gradient norm")
    for step, (a, b) in enumerate(zip(ours, theirs, strict=True), 1):
        print(f"{step:4}", *(f"{m[key]:12.6f}" for key in ("loss", "grad_norm") for m in (a, b)))
    found = errors(ours, theirs)
    for name, bound in BOUNDS.items():
        print(f"{name}: off by {found[name]:.1e}, of {bound:.0e} allowed")
    sys.exit(0 if all(found[name] <= bound for name, bound in BOUNDS.items()) else 1)


if __name__ == "__main__":
    main()
