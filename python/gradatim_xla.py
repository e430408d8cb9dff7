"""Runs an exported step on the devices that JAX finds, and keeps its state there.

    step = gradatim_xla.load("out")  # which holds step.gstep, step.0.mlir, step.1.mlir, ...
    loss, grad_norm = step.run("train", tokens, labels)
    weight = step.read_state("lm_head.weight")

It needs JAX and NumPy, and nothing else of Gradatim. It was tested with JAX 0.10.
"""

import io
import json
import math
import os
import re
import select
import sys
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_compile_options
from jax.extend.sharding import GSPMDSharding
from jaxlib import xla_client
from numpy.typing import ArrayLike, NDArray

__all__ = ["CheckError", "Error", "Step", "load"]

_DTYPES: dict[str, np.dtype[Any]] = {
    "bool": np.dtype(np.bool_),
    "u8": np.dtype(np.uint8),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(jax.numpy.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}

# An object of the manifest that has a dtype and a shape.
_Spec = dict[str, Any]


class Error(Exception):
    """Bad input. The message names the cause."""


class CheckError(Error):
    """A `check` of the step failed, or an index was out of range. No state has changed."""


def _spec_of(array: NDArray[Any]) -> _Spec:
    return {"dtype": _DTYPE_NAMES.get(array.dtype, str(array.dtype)), "shape": list(array.shape)}


def _spell(specs: Sequence[_Spec]) -> str:
    return ", ".join(f"{spec['dtype']}[{','.join(map(str, spec['shape']))}]" for spec in specs)


def _read_array(file: Any, spec: _Spec) -> NDArray[Any]:
    dtype = _DTYPES[spec["dtype"]]
    data = file.read(math.prod(spec["shape"]) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(spec["shape"])


def _read_manifest(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads(archive.read("manifest.json"))
    if manifest["format"] != "gradatim-step" or manifest["version"] not in (1, 2, 3):
        raise Error(f"{archive.filename} is no step file of version 1 to 3; update gradatim_xla")
    return manifest


def _read_state(
    archive: zipfile.ZipFile, specs: Sequence[_Spec]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """One tensor at a time, and in the file's order, so that its CRC is checked."""
    with archive.open("state.safetensors") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
        for spec in sorted(specs, key=lambda spec: header[spec["name"]]["data_offsets"]):
            begin = start + header[spec["name"]]["data_offsets"][0]
            if file.tell() != begin:
                raise ValueError(f"{spec['name']} is not where the manifest's shapes put it")
            yield spec["name"], _read_array(file, spec)


def _to_devices(array: NDArray[Any], sharding: Any) -> Any:
    # Otherwise JAX narrows 64-bit types. On the CPU it may share the memory, hence the copy.
    with jax.enable_x64(True):
        return jax.device_put(array.copy(), sharding)


def _to_host(array: Any) -> NDArray[Any]:
    """Through a copy, since JAX keeps what it gathers for as long as the array lives."""
    with jax.enable_x64(True):
        return np.array(jax.device_put(array, array.sharding, may_alias=False))


class _Module:
    """A compiled StableHLO module. All use of jaxlib's private API is here."""

    def __init__(self, path: Path, graph: dict[str, Any]) -> None:
        try:
            text = path.read_text("utf-8")
        except OSError as error:
            raise Error(
                f"cannot read {path}: {error.strerror}; `gradatim export device=xla` writes it"
            ) from error
        head = re.match(
            r"module @gradatim attributes \{mhlo\.num_partitions = (\d+) .*?failures = (.*)", text
        )
        names = re.findall(r'^ +%v\d+: .* loc\("([^"]*)"\),?$', text, re.MULTILINE)
        if not head or list(map(self._unescape, names)) != [x["name"] for x in graph["inputs"]]:
            raise Error(f"{path} is not the module of {graph['entry']!r}; export the step again")
        self.failures = [self._unescape(text) for text in re.findall(r'"([^"]*)"', head[2])]

        count, found = int(head[1]), jax.devices()
        if count > len(found):
            raise Error(
                f"the step's mesh has {count} devices, but JAX finds {len(found)} "
                f"({found[0].platform}); use a smaller mesh, or try it on the CPU with "
                f"XLA_FLAGS=--xla_force_host_platform_device_count={count}"
            )
        self.devices: list[Any] = found[:count]
        self._compile(text, len(graph["inputs"]), len(graph["results"]), len(graph["writes"]))

    @staticmethod
    def _unescape(text: str) -> str:
        data = re.sub(rb"\\(..)", lambda byte: bytes([int(byte[1], 16)]), text.encode())
        return data.decode(errors="replace")

    def _compile(self, text: str, inputs: int, results: int, writes: int) -> None:
        devices = xla_client.DeviceList(tuple(self.devices))
        backend = self.devices[0].client
        options = get_compile_options(
            num_replicas=1,
            num_partitions=len(devices),
            device_assignment=[[device.id for device in devices]],
            # Otherwise XLA skips a rounding to f16 or bf16 that is followed by a widening.
            env_options_overrides={"xla_allow_excess_precision": False},
            detailed_logging=False,
            backend=backend,
        )
        build = options.executable_build_options
        build.use_shardy_partitioner = True
        build.allow_spmd_sharding_propagation_to_output = [True] * results + [False] * (writes + 1)
        self.executable = backend.compile_and_load(text, devices, options)

        def shardings(chosen: Sequence[Any] | None, count: int) -> list[Any]:
            if len(devices) == 1:
                return [jax.sharding.SingleDeviceSharding(devices[0])] * count
            listed = [GSPMDSharding(devices, sharding) for sharding in chosen or []]
            # XLA may list one for all.
            return listed * count if len(listed) == 1 else listed

        self.input_shardings = shardings(self.executable.get_parameter_shardings(), inputs)
        self._output_shardings = shardings(
            self.executable.get_output_shardings(), results + writes + 1
        )

    def __call__(self, inputs: list[Any], outputs: Sequence[_Spec]) -> list[Any]:
        parts = self.executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
        with jax.enable_x64(True):
            return [
                jax.make_array_from_single_device_arrays(tuple(spec["shape"]), sharding, arrays)
                for spec, sharding, arrays in zip(
                    outputs, self._output_shardings, parts, strict=True
                )
            ]


class Step:
    """An exported step on XLA's devices. Use it from one thread at a time."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder) / "step.gstep"
        try:
            with zipfile.ZipFile(path) as archive:
                self._load(path.parent, archive)
        except (OSError, zipfile.BadZipFile, KeyError, ValueError) as error:
            raise Error(f"cannot load {path}: {error}") from error

    def _load(self, folder: Path, archive: zipfile.ZipFile) -> None:
        manifest = _read_manifest(archive)
        self._graphs: list[dict[str, Any]] = manifest["graphs"]
        self._specs: dict[str, _Spec] = {
            name: spec
            for spec in manifest["state"]
            for name in [spec["name"], *spec.get("aliases", [])]
        }
        self._modules = [
            _Module(folder / f"step.{i}.mlir", graph) for i, graph in enumerate(self._graphs)
        ]
        self._shardings: dict[str, Any] = {}
        for graph, module in zip(self._graphs, self._modules, strict=True):
            for source, sharding in zip(graph["inputs"], module.input_shardings, strict=True):
                name = source["name"]
                is_state = source["kind"] != "user_input"
                if is_state and self._shardings.setdefault(name, sharding) != sharding:
                    raise Error(f"the modules split {name!r} in two ways; export the step again")
        self._state = {
            name: self._place(name, value)
            for name, value in _read_state(archive, manifest["state"])
        }

    @property
    def devices(self) -> list[Any]:
        """The JAX devices in use, in the order of the mesh."""
        return list(max(self._modules, key=lambda module: len(module.devices)).devices)

    @property
    def state_names(self) -> list[str]:
        """Tied state appears once, and answers to each of its names."""
        return list(self._state)

    def run(self, entry: str, *arguments: ArrayLike) -> list[NDArray[Any]]:
        """Runs the entry point's graph for these dtypes and shapes, and makes its assignments."""
        return [_to_host(result) for result in self.run_on_devices(entry, *arguments)]

    def run_on_devices(self, entry: str, *arguments: ArrayLike) -> list[Any]:
        """The same, but the results are JAX arrays, split as XLA left them."""
        arrays = [np.asarray(argument) for argument in arguments]
        number = self._find(entry, arrays)
        graph, module = self._graphs[number], self._modules[number]
        given = {spec["name"]: x for spec, x in zip(graph["arguments"], arrays, strict=True)}
        inputs = [
            _to_devices(given[source["name"]], sharding)
            if source["kind"] == "user_input"
            else self._state[source["name"]]
            for source, sharding in zip(graph["inputs"], module.input_shardings, strict=True)
        ]
        written = [self._specs[name] for name in graph["writes"]]
        *outputs, ok = module(inputs, [*graph["results"], *written, {"shape": []}])
        # The old arrays are gone. After a failure the new ones hold their values.
        count = len(graph["results"])
        self._state.update(zip(graph["writes"], outputs[count:], strict=True))
        if not np.asarray(ok):
            raise CheckError("\nor: ".join(module.failures))
        return outputs[:count]

    def read_state(self, name: str) -> NDArray[Any]:
        """A copy on the host."""
        return _to_host(self.state_on_devices(name))

    def state_on_devices(self, name: str) -> Any:
        """The JAX array itself. The next run that writes this state takes its memory."""
        return self._state[self._spec(name)["name"]]

    def write_state(self, name: str, value: ArrayLike) -> None:
        """The value has the state's dtype and shape."""
        spec, array = self._spec(name), np.asarray(value)
        if spec["kind"] == "constant":
            raise Error(f"{name!r} is a constant, and cannot be written; export it as a Buffer")
        wanted, given = _spell([spec]), _spell([_spec_of(array)])
        if given != wanted:
            raise Error(f"{name!r} is {wanted}, and cannot be given {given}")
        self._state[spec["name"]] = self._place(spec["name"], array)

    def _place(self, name: str, value: NDArray[Any]) -> Any:
        # State that no graph uses goes to the first device.
        return _to_devices(value, self._shardings.get(name, self.devices[0]))

    def _spec(self, name: str) -> _Spec:
        if name not in self._specs:
            raise Error(f"the step has no state called {name!r}; `gradatim inspect` lists it")
        return self._specs[name]

    def _find(self, entry: str, arguments: Sequence[NDArray[Any]]) -> int:
        given = _spell([_spec_of(argument) for argument in arguments])
        entries = sorted({graph["entry"] for graph in self._graphs})
        if not entry and len(entries) == 1:
            entry = entries[0]
        if entry not in entries:
            raise Error(f"the step has no entry point {entry!r}; it has {', '.join(entries)}")
        numbers = {
            _spell(graph["arguments"]): number
            for number, graph in enumerate(self._graphs)
            if graph["entry"] == entry
        }
        if given not in numbers:
            raise Error(
                f"{entry!r} has no graph for the arguments ({given}). Export it for those too, "
                "or pass one of:" + "".join(f"\n  ({types})" for types in numbers)
            )
        return numbers[given]


def load(folder: str | os.PathLike[str]) -> Step:
    """Compiles each graph of the folder's step.gstep, and moves its state to the devices."""
    return Step(folder)


class _Server:
    """Answers `gradatim train device=xla`, whose side is src/trainer/xla/xla_server.cpp."""

    _step: Step

    def __init__(self, stream: io.BufferedRWPair, descriptor: int) -> None:
        self._stream = stream
        threading.Thread(target=self._end_with_trainer, args=[descriptor], daemon=True).start()

    @staticmethod
    def _end_with_trainer(descriptor: int) -> None:
        """Even while compiling. With no events to wait for, poll awaits a hang-up."""
        poll = select.poll()
        poll.register(descriptor, 0)
        poll.poll()
        os._exit(0)

    def serve(self) -> None:
        self._send({}, [])
        while size := self._stream.read(8):
            header = json.loads(self._stream.read(int.from_bytes(size, sys.byteorder)))
            arrays = [_read_array(self._stream, spec) for spec in header["tensors"]]
            try:
                text, results = self._answer(header["request"], bytes(header["text"]), arrays)
            except Error as error:
                self._send({"error": str(error), "check_failed": isinstance(error, CheckError)}, [])
            except Exception as error:
                self._send({"error": f"XLA failed: {type(error).__name__}: {error}"}, [])
            else:
                self._send({"text": text}, results)

    def _answer(
        self, request: str, text: bytes, arrays: list[NDArray[Any]]
    ) -> tuple[str, list[NDArray[Any]]]:
        name = text.decode(errors="replace")
        if request == "count":
            return str(jax.device_count()), []
        if request == "load":
            self._step = load(os.fsdecode(text))
            devices = self._step.devices
            return f"{len(devices)} {devices[0].platform} device{'s' * (len(devices) > 1)}", []
        if request == "run":
            return str(self._step._find(name, arrays)), self._step.run(name, *arrays)
        if request == "read":
            return "", [self._step.read_state(name)]
        if request == "write":
            self._step.write_state(name, *arrays)
            return "", []
        raise Error(f"there is no request {request!r}")

    def _send(self, header: dict[str, Any], arrays: list[NDArray[Any]]) -> None:
        header["tensors"] = [_spec_of(array) for array in arrays]
        data = json.dumps(header, ensure_ascii=False).encode(errors="replace")
        self._stream.write(len(data).to_bytes(8, sys.byteorder) + data)
        for array in arrays:
            self._stream.write(array.tobytes())
        self._stream.flush()
