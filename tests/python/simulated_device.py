"""A PyTorch device named "simulated", whose tensors lie in the simulated GPU's memory.

It stands in for CUDA under a PyTorch that has none. Like PyTorch's own, its allocator hands freed
blocks out again in the order of a stream. An eager op copies its tensors to the host, on the
current stream, and runs there. Importing this changes PyTorch for the rest of the process.
"""

import ctypes
import weakref
from collections import defaultdict
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import partial

import torch
from gradatim._torch import cuda
from torch.utils._pytree import tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
from torch.utils.dlpack import to_dlpack

aten = torch.ops.aten
DRIVER = ctypes.CDLL("libcuda.so.1")
# As in tests/simulated_gpu/counters.h.
COUNTERS = (
    *("device_bytes", "peak_device_bytes", "kernel_launches", "graph_launches", "captures"),
    *("bytes_uploaded", "bytes_downloaded", "synchronizations"),
)
DLPACK_CUDA = 2
ON_THE_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)
# These change only a tensor's description, so the CPU's kernels serve.
VIEWS = ("as_strided", "view", "_reshape_alias", "unfold", "set_.source_Storage_storage_offset")


def call(name, *arguments):
    """On any thread, such as autograd's."""
    DRIVER.cuCtxPushCurrent_v2(CONTEXT)
    assert getattr(DRIVER, name)(*arguments) == 0, name
    DRIVER.cuCtxPopCurrent_v2(byref(c_void_p()))


def counters():
    values = (c_uint64 * len(COUNTERS))()
    DRIVER.gradatim_simulated_counters(values)
    return dict(zip(COUNTERS, values, strict=True))


class State:
    # The legacy default stream.
    stream = 0
    free_blocks = defaultdict(list)  # noqa: RUF012
    bytes_in_use = 0


@contextmanager
def on_new_stream():
    """As `torch.cuda.stream`, with a `wait_stream` on the way in and out."""
    stream, outer = c_void_p(), State.stream
    call("cuStreamCreate", byref(stream), 1)
    synchronize()
    State.stream = stream.value
    try:
        yield
    finally:
        synchronize()
        State.stream = outer


def synchronize(_=None):
    call("cuStreamSynchronize", c_void_p(State.stream))


def allocated_bytes():
    return State.bytes_in_use


def release(blocks, address, size):
    blocks.append(address)
    State.bytes_in_use -= size


def allocate(size):
    blocks, address = State.free_blocks[State.stream, size], c_uint64()
    if blocks:
        # The lowest, so that a loop soon repeats its addresses.
        address.value = min(blocks)
        blocks.remove(address.value)
    else:
        call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
    State.bytes_in_use += size
    storage = torch._C._construct_storage_from_data_pointer(address.value, DEVICE, size)
    weakref.finalize(storage, release, blocks, address.value, size)
    return storage


def over(storage, like):
    """A tensor with the description of `like`."""
    make = torch._C._acc.create_empty_tensor
    x = torch.empty(0, dtype=like.dtype) if storage.device.type == "cpu" else make([0], like.dtype)
    return x.set_(storage, like.storage_offset(), like.shape, like.stride())


def copy_storage(name, target, source):
    addresses = c_uint64(target.data_ptr()), c_uint64(source.data_ptr())
    call(name, *addresses, c_size_t(source.nbytes()), c_void_p(State.stream))


def to_device(x):
    storage = allocate(x.untyped_storage().nbytes())
    copy_storage("cuMemcpyHtoDAsync_v2", storage, x.untyped_storage())
    return over(storage, x)


def run_on_the_host(op, *args, **kwargs):
    originals, storages = {}, {}

    def to_host(x):
        if isinstance(x, torch.device):
            return torch.device("cpu")
        if not isinstance(x, torch.Tensor) or x.is_cpu:
            return x
        storage = x.untyped_storage()
        if storage not in storages:
            storages[storage] = torch.UntypedStorage(storage.nbytes())
            copy_storage("cuMemcpyDtoHAsync_v2", storages[storage], storage)
        copy = over(storages[storage], x)
        originals[copy] = x
        return copy

    host_args, host_kwargs = tree_map(to_host, (args, kwargs))
    result = op(*host_args, **host_kwargs)
    for copy, x in originals.items():
        if copy.shape != x.shape:
            x.set_(allocate(copy.untyped_storage().nbytes()), 0, copy.shape, copy.stride())
        # Batch normalization writes its statistics, and its schema does not say so.
        copy_storage("cuMemcpyHtoDAsync_v2", x.untyped_storage(), copy.untyped_storage())
    return tree_map_only(
        torch.Tensor, lambda y: originals[y] if y in originals else to_device(y), result
    )


def empty(op, *args, **kwargs):
    like = op(*args, **kwargs | {"device": "meta"})
    return over(allocate(like.untyped_storage().nbytes()), like)


def copy(source, target, non_blocking=False):
    run_on_the_host(lambda to, x: to.copy_(x).numel(), target, source)
    return target


def to_cuda_dlpack(x):
    capsule = to_dlpack(x)
    if not x.is_cpu:
        pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # The device's type follows the address of the data.
        ctypes.c_int32.from_address(tensor + ctypes.sizeof(c_void_p)).value = DLPACK_CUDA
    return capsule


def autocast(op, *args, **kwargs):
    dtype = torch.get_autocast_dtype(DEVICE.type)
    with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
        return op(*tree_map_only(torch.Tensor, lambda x: x.to(dtype), args), **kwargs)


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(aten, packet), variant or "default")


def register_kernels():
    kernels, fallback = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    fallback.fallback(run_on_the_host, "PrivateUse1")
    kernels.impl("_copy_from", copy, "PrivateUse1")
    for names, kernel in [
        (VIEWS, lambda op, *args: op.redispatch(ON_THE_CPU, *args)),
        (("empty.memory_format", "empty_strided"), empty),
        (("convolution", "convolution_backward", "_local_scalar_dense"), run_on_the_host),
    ]:
        for name in names:
            kernels.impl(name, partial(kernel, overload(name)), "PrivateUse1")
    fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in ("linear", "scaled_dot_product_attention"):
        kernels.impl(name, partial(autocast, overload(name)), "AutocastPrivateUse1")
    return kernels, fallback


CONTEXT = c_void_p()
assert DRIVER.cuInit(0) == DRIVER.cuDevicePrimaryCtxRetain(byref(CONTEXT), 0) == 0
_setup_privateuseone_for_python_backend("simulated")
torch.simulated.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
DEVICE = torch.device("simulated", 0)
LIBRARIES = register_kernels()

cuda.DEVICE_TYPE = DEVICE.type
cuda.current_stream = lambda _: State.stream
cuda.synchronize = synchronize
cuda.to_dlpack = to_cuda_dlpack
