"""Which of PyTorch's decompositions apply: those to core ATen, and some for the rest."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from .aten import lowering_of

_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update
    _batch_norm_with_update_functional _euclidean_dist _native_batch_norm_legit
    _native_batch_norm_legit_functional _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d adaptive_max_pool2d addmv batch_norm_backward
    dist elu grid_sampler_2d hardtanh leaky_relu linalg_vector_norm logsumexp
    narrow_copy native_batch_norm native_dropout native_group_norm permute_copy unbind_copy
    upsample_bicubic2d upsample_bilinear2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    view_copy
"""


def _of_floats_only(rule: Any, *arguments: Any, **options: Any) -> Any:
    dtype = options.get("dtype") or torch.get_default_dtype()
    return rule(*arguments, **options) if dtype.is_floating_point else NotImplemented


@functools.cache
def decompositions() -> dict[Any, Any]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    table = _core_aten_decompositions_post_autograd() | further
    for operator, rule in list(table.items()):
        # For integers, eager mode truncates the two ends first, and this rule does not.
        if getattr(operator, "overloadpacket", None) is torch.ops.aten.linspace:
            table[operator] = functools.partial(_of_floats_only, rule)
    return {operator: rule for operator, rule in table.items() if not lowering_of(operator)}
