"""What the importer's tables say about one op, which is looked up once."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from gradatim._torch.complex_parts import MAKERS
from gradatim._torch.fakes import FAKES
from gradatim._torch.gradients.backward_ops import BACKWARD_OPS
from gradatim._torch.gradients.zeros import ZERO_GRADIENTS
from gradatim._torch.rewrites import REWRITES
from gradatim._torch.rules import RULES
from gradatim._torch.rules.table import Rule

aten = torch.ops.aten
# Checks that PyTorch has made by running the op on fake tensors.
IGNORED = {"_assert_tensor_metadata", "sym_constrain_range_for_size"}
# In PyTorch only their first result has a gradient, which their decompositions do not say.
WITH_STATISTICS = {
    "native_layer_norm",
    "_weight_norm_interface",
    "_fused_rms_norm",
}
# PyTorch's kernels give a contiguous result, which code may `view`. Their Python forms do not.
CONTIGUOUS = {
    aten.repeat.default,
    aten.one_hot.default,
    aten.baddbmm.default,
    aten.log_sigmoid.default,
    aten.isin.Tensor_Tensor,
    aten.nll_loss2d.default,
}


class Handlers:
    def __init__(self, op: Any) -> None:
        self.name = str(op)
        packet = op.overloadpacket.__name__
        key = packet if op.namespace == "aten" else f"{op.namespace}::{packet}"

        def look_up(table: Mapping[str, Callable[..., Any]]) -> Callable[..., Any] | None:
            return table.get(f"{key}.{op._overloadname}", table.get(key))

        self.rewrite = look_up(REWRITES)
        self.backward_rewrite = look_up(BACKWARD_OPS)
        self.rule: Rule | None = look_up(RULES)
        self.fake = look_up(FAKES)
        self.is_mutable = bool(op._schema.is_mutable)
        self.is_ignored = packet in IGNORED
        self.is_assertion = op.overloadpacket is aten._assert_async
        self.has_statistics = packet in WITH_STATISTICS
        self.has_zero_gradients = packet in ZERO_GRADIENTS
        self.gives_contiguous = op in CONTIGUOUS
        self.makes_complex = packet in MAKERS


handlers_of = functools.cache(Handlers)
