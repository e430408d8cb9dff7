"""ATen's ops in terms of ours. Those that have no rule here go through PyTorch's decompositions."""

from gradatim._torch.rules import (
    custom_gradients,
    indexing,
    layers,
    linalg,
    pointwise,
    reductions,
    sorting,
    sources,
    spatial,
    views,
)
from gradatim._torch.rules.table import RULES

__all__ = [
    "RULES",
    "custom_gradients",
    "indexing",
    "layers",
    "linalg",
    "pointwise",
    "reductions",
    "sorting",
    "sources",
    "spatial",
    "views",
]
