"""Time a step of PyTorch's FSDP2 over gloo. Start it with mpirun; each rank prints a line."""

import argparse
import os

import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard

from peers.torch_peer import make_llama
from peers.workloads import WORKLOADS, Llama, add_timing_options, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("store", help="a new file, through which the ranks find one another")
    add_timing_options(parser)
    args = parser.parse_args()
    w = WORKLOADS[args.workload]
    assert isinstance(w, Llama)
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    distributed.init_process_group("gloo", f"file://{args.store}", rank=rank, world_size=size)

    torch.manual_seed(0)
    model = make_llama(w)
    for part in [*model.model.layers, model]:
        fully_shard(part)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    torch.manual_seed(rank)
    tokens = torch.randint(w.vocab, (w.batch, w.length))

    def step() -> float:
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    report("torch-fsdp2", args.workload, step, args)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
