"""Step files in Python, with NumPy alone."""

import json
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradatim import _C
from gradatim._lock import Lock

Array = NDArray[Any]
DTYPES = {"bool": "?", "u8": "u1", "i32": "i4", "i64": "i8", "f16": "f2", "f32": "f4", "f64": "f8"}


def budget_in_bytes(budget: int | str | None) -> int:
    size = _C.parse_bytes(budget) if isinstance(budget, str) else budget or 0
    if size is None or size < 0:
        raise ValueError(
            f"memory_budget is {budget!r}, but must be a number of bytes or a size such as '2GiB'"
        )
    return size


def precision_named(name: str) -> _C.DType:
    if name not in ("f32", "bf16"):
        raise ValueError(f"precision is {name!r}, but must be 'f32' or 'bf16'")
    return _C.DType[name]


def to_array(value: tuple[Array, _C.DType, list[int]]) -> Array:
    data, dtype, shape = value
    if dtype.name == "bf16":
        # NumPy has no such type, and every one is exactly an f32.
        return (data.view("u2").astype("u4") << 16).view("f4").reshape(shape)
    return data.view(DTYPES[dtype.name]).reshape(shape)


def from_value(value: Any, dtype: str | None) -> Any:
    """An array keeps its dtype. Python's numbers and lists take the one that is expected."""
    if hasattr(value, "detach"):
        return value.detach().cpu().contiguous()
    is_plain = isinstance(value, bool | int | float | list | tuple) and not isinstance(
        value, np.generic
    )
    return np.asarray(value, dtype=DTYPES.get(dtype or "") if is_plain else None, order="C")


def arrange(
    specs: list[dict[str, Any]], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any] | None:
    """The arguments in the order of `specs`, or None if the names differ."""
    names = [spec["name"] for spec in specs[len(args) :]] if kwargs else []
    if sorted(kwargs) != sorted(names):
        return None
    values = [*args, *(kwargs[name] for name in names)]
    return [
        from_value(value, specs[i]["dtype"] if i < len(specs) else None)
        for i, value in enumerate(values)
    ]


class ExportedStep:
    """Entry points over one state, as a step file holds them."""

    def __init__(self, bundle: _C.Bundle) -> None:
        self._bundle = bundle
        self._lock = Lock()
        manifest = json.loads(bundle.manifest())
        #: These two are the `graphs` and the `state` of the file's manifest.
        self.signatures: list[dict[str, Any]] = manifest["graphs"]
        self.state: list[dict[str, Any]] = manifest["state"]

    def __call__(self, /, *args: ArrayLike, **kwargs: ArrayLike) -> Any:
        """Runs the only entry point."""
        return self.run("", *args, **kwargs)

    def run(self, entry: str, /, *args: ArrayLike, **kwargs: ArrayLike) -> Any:
        """Takes arrays by position or by name. Returns one array, or else a tuple of them."""
        candidates = [
            graph["arguments"] for graph in self.signatures if entry in ("", graph["entry"])
        ]
        # Each graph orders the names in its own way. If none fits, the error lists the shapes.
        arranged = [(specs, arrange(specs, args, kwargs)) for specs in candidates or [[]]]
        choices = [(specs, arrays) for specs, arrays in arranged if arrays is not None]
        if not choices:
            raise TypeError(
                f"the arguments are named {[spec['name'] for spec in arranged[0][0]]}, "
                f"but got {list(kwargs)}"
            )
        fitting = (
            arrays
            for specs, arrays in choices
            if [spec["shape"] for spec in specs] == [list(x.shape) for x in arrays]
        )
        arrays = next(fitting, choices[0][1])
        with self._lock:
            results = tuple(map(to_array, self._bundle.run(entry, arrays)))
        return results[0] if len(results) == 1 else results

    def read_state(self, name: str) -> Array:
        """A copy."""
        with self._lock:
            return to_array(self._bundle.read_state(name))

    def write_state(self, name: str, value: ArrayLike) -> None:
        dtype = next(
            (
                held["dtype"]
                for held in self.state
                if name in (held["name"], *held.get("aliases", ()))
            ),
            None,
        )
        with self._lock:
            self._bundle.write_state(name, from_value(value, dtype))

    def ir(self, stage: str, graph: int = 0) -> str:
        """One of `signatures` as text: "recorded", "optimized", "fused", "plan" or "stablehlo"."""
        return self._bundle.ir(stage, graph)

    def save(self, path: str | os.PathLike[str]) -> None:
        with self._lock:
            self._bundle.save(path)


def load(
    path: str | os.PathLike[str],
    *,
    threads: int = 0,
    memory_budget: int | str | None = None,
    precision: str | None = None,
    device: str = "cpu",
) -> ExportedStep:
    """Reads and checks a step file. Each graph is compiled when it first runs.

    The budget and the precision default to the file's. A budget of 0 means none. With the device
    "cuda" or "cuda:1" the state stays on that GPU, and arguments and results are still NumPy's.
    """
    budget = None if memory_budget is None else budget_in_bytes(memory_budget)
    dtype = None if precision is None else precision_named(precision)
    return ExportedStep(_C.load(path, threads, budget, dtype, str(device)))
