"""Time a LoRA step in transformers with PEFT, or give a folder's model random bf16 weights."""

import argparse

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from peers.workloads import add_timing_options, report


def write_weights(folder: str) -> None:
    config = AutoConfig.from_pretrained(folder)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)


def time_steps(args: argparse.Namespace) -> None:
    base = AutoModelForCausalLM.from_pretrained(args.folder, dtype=args.dtype, use_cache=False)
    config = LoraConfig(r=args.rank, lora_alpha=2 * args.rank, target_modules="all-linear")
    model = get_peft_model(base, config).train()
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-4, fused=True)
    tokens = torch.randint(base.config.vocab_size, (1, args.length))

    def step() -> float:
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    report(f"peft-{args.dtype}", "lora", step, args)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--write-weights", action="store_true")
    parser.add_argument("--dtype", default="float32", help="of the frozen weights")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--length", type=int, default=512)
    add_timing_options(parser)
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.write_weights:
        write_weights(args.folder)
    else:
        time_steps(args)


if __name__ == "__main__":
    main()
