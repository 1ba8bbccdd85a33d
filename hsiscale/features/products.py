"""Matrix products at the CPU's full speed."""

import torch
from torch import Tensor

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`.

    torch hands this to MKL, which leaves AVX-512 unused on AMD processors, and there takes twice
    as long as oneDNN. That way into oneDNN has no gradient.
    """
    is_plain = rows.is_cpu and rows.dtype == torch.float32 and not torch.is_grad_enabled()
    if _HAS_ONEDNN and is_plain:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return product
    return torch.nn.functional.linear(rows, weight, bias)
