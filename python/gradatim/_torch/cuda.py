"""All that needs a CUDA build of PyTorch. Tests put the simulated GPU in its place."""

import torch
from torch.utils.dlpack import to_dlpack

from gradatim import _C

__all__ = ["DEVICE_TYPE", "current_stream", "synchronize", "to_dlpack"]

DEVICE_TYPE = "cuda"


def current_stream(device: torch.device) -> int:
    """Its CUstream. On autograd's thread, that is the stream of the forward pass."""
    if torch.cuda.is_current_stream_capturing():
        raise _C.Error(
            "Gradatim cannot run inside torch.cuda.graph, whose replays would repeat this call's "
            "random numbers and learning rate; call it directly, and it makes a CUDA graph itself"
        )
    return int(torch.cuda.current_stream(device).cuda_stream)


def synchronize(device: torch.device) -> None:
    torch.cuda.synchronize(device)
