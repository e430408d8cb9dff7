"""Which GPU is there, and how much of its memory a process takes."""

import ctypes
import subprocess
import threading
from dataclasses import dataclass
from typing import Any

# Of CUdevice_attribute in cuda.h.
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76
POLL_S = 0.2


class NoCardError(Exception):
    pass


@dataclass(frozen=True)
class Card:
    name: str
    capability: str
    memory_mib: int
    cuda_version: str
    is_simulated: bool
    # How many cards the driver sees, with this one.
    count: int

    def __str__(self) -> str:
        return (
            f"{self.name}, compute capability {self.capability}, {self.memory_mib:,} MiB, "
            f"driver for CUDA {self.cuda_version}"
        )


def find_card() -> Card:
    """Asks the driver and not Gradatim, so that a fault of Gradatim's stops no other part."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise NoCardError(f"NVIDIA's driver did not load: {error}") from error

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p(b"an unknown error")
            driver.cuGetErrorName(code, ctypes.byref(name))
            raise NoCardError(f"{function} failed with {(name.value or b'').decode()} ({code})")

    def query(function: str, kind: Any, *arguments: object) -> int:
        value = kind()
        call(function, ctypes.byref(value), *arguments)
        return int(value.value)

    call("cuInit", 0)
    device = query("cuDeviceGet", ctypes.c_int, 0)
    name = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (
        query("cuDeviceGetAttribute", ctypes.c_int, attribute, device)
        for attribute in (CAPABILITY_MAJOR, CAPABILITY_MINOR)
    )
    version = query("cuDriverGetVersion", ctypes.c_int)
    return Card(
        name=name.value.decode(),
        capability=f"{major}.{minor}",
        memory_mib=query("cuDeviceTotalMem_v2", ctypes.c_size_t, device) >> 20,
        cuda_version=f"{version // 1000}.{version % 1000 // 10}",
        is_simulated=hasattr(driver, "gradatim_simulated_counters"),
        count=query("cuDeviceGetCount", ctypes.c_int),
    )


def used_mib() -> list[int]:
    """Of each card. Empty if nvidia-smi is missing, or cannot tell."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        output = subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=2)
        return [int(line) for line in output.splitlines()]
    except (OSError, ValueError, subprocess.SubprocessError):
        return []


class MemoryWatch:
    """The most that a card's used memory rises within a `with` block, contexts and code included.

    A container hides which process holds what, so other processes must leave the cards alone.
    """

    def __init__(self) -> None:
        # 0 if it was not measured.
        self.peak_mib = 0
        self._before = used_mib()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._poll)

    def _poll(self) -> None:
        while self._before and not self._done.wait(POLL_S):
            rises = [now - before for now, before in zip(used_mib(), self._before, strict=False)]
            self.peak_mib = max([self.peak_mib, *rises])

    def __enter__(self) -> "MemoryWatch":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()
        self._thread.join()
