"""The matrix products of a mixture of experts."""

from gradatim import _C
from gradatim._C import Tensor
from gradatim._torch.rules.table import rule
from gradatim._torch.types import Type


# transformers calls an op of its own wherever PyTorch's might not compile.
@rule("_grouped_mm.default transformers::grouped_mm_fallback")
def grouped_mm(
    out: Type, a: Tensor, b: Tensor, offs: Tensor | None = None, *_: object, **__: object
) -> Tensor:
    return _C.matmul(a, b) if offs is None else _C.grouped_matmul(a, b, offs)
