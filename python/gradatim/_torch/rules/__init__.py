"""ATen's ops in terms of ours. Those that have no rule here go through PyTorch's decompositions."""

from gradatim._torch.rules import (
    counting,
    custom_gradients,
    grouped_products,
    indexing,
    layers,
    linalg,
    pointwise,
    quantization,
    reductions,
    scatter_reductions,
    sorting,
    sources,
    spatial,
    views,
)
from gradatim._torch.rules.table import RULES

__all__ = [
    "RULES",
    "counting",
    "custom_gradients",
    "grouped_products",
    "indexing",
    "layers",
    "linalg",
    "pointwise",
    "quantization",
    "reductions",
    "scatter_reductions",
    "sorting",
    "sources",
    "spatial",
    "views",
]
