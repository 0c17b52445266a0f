"""A linear layer for the scoring models, which treats one short text as it does a batch.

PyTorch rearranges a layer's weights in every call, and picks a kernel by the number of rows, so a
row rounds differently alone. Here the weights are rearranged once, for one kernel, by the operators
that `torch.compile` uses.
"""

from collections.abc import Callable
from typing import Any

import torch


def prepacked(weight: Any, bias: Any) -> Callable[[Any], Any]:
    """Give the function of a linear layer. Only x86 processors gain, and only in float32."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.mkldnn.is_available() and weight.dtype == torch.float32):
        return lambda rows: torch.nn.functional.linear(rows, weight, bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach())
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")
