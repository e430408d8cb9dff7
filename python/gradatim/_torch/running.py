"""Running a graph on PyTorch's own memory."""

from collections.abc import Iterable
from functools import cache

import torch

from gradatim import _C
from gradatim._torch import cuda
from gradatim._torch.types import CPU, Type, Unsupported, allows_tf32, device_among

Tensors = list[torch.Tensor]


def draw_key() -> torch.Tensor:
    """From PyTorch's generator, so that `torch.manual_seed` decides what a program draws.

    For a GPU too it is the CPU's, which needs no kernel, and which checkpoints save and restore.
    """
    return torch.randint(-(2**63), 2**63 - 1, (), device="cpu")


def output_types(graph: _C.Graph, device: torch.device = CPU) -> list[Type]:
    return [Type(*output, device) for output in graph.output_types()]


@cache
def why_unusable(gpu: torch.device) -> str | None:
    try:
        _C.require_gpu(gpu.index)
    except _C.Error as error:
        return str(error)
    return None


def refuse_unusable_gpus(devices: Iterable[torch.device]) -> None:
    for gpu in set(devices):
        if gpu.type == cuda.DEVICE_TYPE and (cause := why_unusable(gpu)):
            error = Unsupported(f"Gradatim cannot compile for {gpu}: {cause}")
            error.lack = str(gpu)
            raise error


def wait_for(tensors: Tensors) -> None:
    """Until PyTorch has computed them, for a reader that is on none of its streams."""
    for gpu in {x.device for x in tensors} - {CPU}:
        cuda.synchronize(gpu)


def gpu_options(device: torch.device, arguments: int) -> _C.Gpu:
    return _C.Gpu(device.index, _C.Tf32(*allows_tf32()), arguments)


def prepare(runner: _C.Runner, graph: _C.Graph, inputs: list[Type], arguments: int = 0) -> None:
    """Compiles what `run` will need. Any further inputs of the graph are on the CPU."""
    device, threads = device_among(like.device for like in inputs), torch.get_num_threads()
    if device == CPU:
        runner.prepare(graph, threads)
    else:
        is_on_host = [like.device == CPU for like in inputs]
        runner.prepare_on_gpu(graph, is_on_host, threads, gpu_options(device, arguments))


def run(
    runner: _C.Runner, graph: _C.Graph, inputs: Tensors, outputs: Tensors, arguments: int = 0
) -> None:
    """Runs on contiguous tensors: on their GPU, or with as many threads as PyTorch is set to use.

    The first `arguments` inputs of a whole step lie somewhere else in each call.
    """
    device = device_among([x.device for x in inputs + outputs if not x.is_cpu])
    tensors = [*map(cuda.to_dlpack, inputs)], [*map(cuda.to_dlpack, outputs)]
    if device == CPU:
        runner.run(graph, *tensors, torch.get_num_threads())
    else:
        runner.run_on_gpu(
            graph,
            *tensors,
            torch.get_num_threads(),
            gpu_options(device, arguments),
            cuda.current_stream(device),
            lambda size: cuda.to_dlpack(torch.empty(size, dtype=torch.uint8, device=device)),
        )
