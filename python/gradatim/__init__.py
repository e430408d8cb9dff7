"""Gradatim compiles a training step into one native program.

`load` needs only NumPy. The rest needs PyTorch, and imports it on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gradatim import _openmp  # noqa: F401

# isort: split
from gradatim import _C, compiler
from gradatim._C import BudgetError, Error
from gradatim._loaded import ExportedStep, load

if TYPE_CHECKING:
    from gradatim._torch.control import (
        PureModule,
        assume_pure,
        mark_pure_modules,
        scan,
        trace_scope,
    )
    from gradatim._torch.export import export
    from gradatim._torch.training import TrainingStep, training_step

__all__ = [
    "BudgetError",
    "Error",
    "ExportedStep",
    "PureModule",
    "TrainingStep",
    "assume_pure",
    "compiler",
    "export",
    "load",
    "mark_pure_modules",
    "scan",
    "trace_scope",
    "training_step",
]
__version__ = _C.version()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gradatim' has no attribute {name!r}")
    home = {"export": "export", "TrainingStep": "training", "training_step": "training"}.get(
        name, "control"
    )
    globals()[name] = getattr(importlib.import_module(f"gradatim._torch.{home}"), name)
    return globals()[name]
