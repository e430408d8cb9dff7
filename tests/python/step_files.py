"""Step files from Python: their members through zipfile, and the C API through ctypes."""

import ctypes
import json
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from gradatim import _C

ROOT = Path(__file__).parents[2]
VERSION_1 = ROOT / "tests/export/files/version-1.gstep"
DTYPES = {"bool": "?", "u8": "u1", "i32": "i4", "i64": "i8", "f32": "f4", "f64": "f8"}


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def manifest(path):
    return json.loads(members(path)["manifest.json"])


def state(path):
    return safetensors.numpy.load(members(path)["state.safetensors"])


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_void_p),
    )


class Step:
    """Takes anything that speaks DLPack."""

    def __init__(self, path):
        # The extension leads to the library that it links, be that a checkout's or a wheel's.
        self.c = ctypes.CDLL(_C.__file__)
        self.c.gradatim_last_error.restype = ctypes.c_char_p
        self.graphs = manifest(path)["graphs"]
        self.handle = ctypes.c_void_p()
        self.call("load", bytes(path), ctypes.byref(self.handle))

    def call(self, name, *arguments):
        if getattr(self.c, f"gradatim_{name}")(*arguments) != 0:
            raise RuntimeError(self.c.gradatim_last_error().decode())

    def describe(self, capsules):
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        tensors = (Tensor * len(capsules))()
        for capsule, tensor in zip(capsules, tensors, strict=True):
            pointer = ctypes.c_void_p(unwrap(capsule, b"dltensor"))
            self.call("from_dlpack", pointer, ctypes.byref(tensor))
        return tensors, ctypes.c_size_t(len(capsules))

    def run(self, entry, *arguments):
        specs = next(graph["results"] for graph in self.graphs if graph["entry"] == entry)
        results = [np.empty(spec["shape"], DTYPES[spec["dtype"]]) for spec in specs]
        given, room = ([x.__dlpack__() for x in group] for group in (arguments, results))
        self.call("run", self.handle, entry.encode(), *self.describe(given), *self.describe(room))
        return results

    def save(self, path):
        self.call("save", self.handle, bytes(path))
        return path
