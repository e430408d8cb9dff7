"""Whole steps follow eager mode under DistributedDataParallel. Run as a program, this is a rank."""

import os
import subprocess
import sys
from datetime import timedelta
from functools import partial

import gradatim
import torch
from eager_step import Pair, close
from torch import distributed, nn, optim
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

SGD = partial(optim.SGD, lr=0.1, momentum=0.5, weight_decay=0.1)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
        self.scales = nn.ParameterList(torch.rand(3) for _ in range(3))

    def forward(self, x, used=(0, 1, 2)):
        return self.body(x) * sum(self.scales[i] for i in used)


def loss_of(model, x, *rest):
    return model(x, *rest).exp().mean()


def pair_with(options, **step_options):
    return Pair(Net(), SGD, loss_of, partial(DistributedDataParallel, **options), **step_options)


def batch():
    return torch.randn(5, 4)


def check_clipping_buffers_and_no_sync(rank):
    pair = pair_with({"gradient_as_bucket_view": True}, clip=0.2)
    for _ in range(3):
        pair(batch())
        if rank == 0:
            pair.step.evaluate(batch())
    with pair.models[0].no_sync(), pair.models[1].no_sync():
        pair(batch())
    pair(batch())
    assert "DistributedDataParallel" in pair.step.fallback


def check_accumulation_with_unused_parameters(rank):
    pair = pair_with({"find_unused_parameters": True}, clip=0.2, accumulate=2)
    for used in (rank, 0, 0, 0):
        pair(batch(), (used,))
    x = batch()
    pair.step(x, (rank,))
    pair.step.flush()
    pair.eager.accumulate = 1
    pair.eager(x, (rank,))
    pair.compare()


def check_a_communication_hook_and_a_static_graph(_):
    def doubled(group, bucket):
        bucket.buffer().mul_(2)
        return allreduce_hook(group, bucket)

    pair = pair_with({"static_graph": True})
    for model in pair.models:
        model.register_comm_hook(None, doubled)
    for _ in range(3):
        pair(batch())


def check_a_wrapper_that_only_the_loss_has(_):
    model = Net()
    parallel = DistributedDataParallel(model)
    step = gradatim.training_step(
        model, SGD(model.parameters()), loss_fn=partial(loss_of, parallel)
    )
    step(batch())
    weights = [torch.empty(3, 4), torch.empty(3, 4)]
    distributed.all_gather(weights, model.body[0].weight.detach())
    close(*weights, rtol=0, atol=0)


def test_two_ranks_follow_eager_mode(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen([sys.executable, __file__, tmp_path / "store", rank], env=environment)
        for rank in "01"
    ]
    assert [rank.wait() for rank in ranks] == [0, 0]


def main(store, rank):
    distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(minutes=5), world_size=2, rank=rank
    )
    torch.manual_seed(rank)
    check_clipping_buffers_and_no_sync(rank)
    check_accumulation_with_unused_parameters(rank)
    check_a_communication_hook_and_a_static_graph(rank)
    check_a_wrapper_that_only_the_loss_has(rank)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
