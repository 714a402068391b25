"""A few of PyTorch's operator samples for each family of lowerings. See operator_samples.py."""

import pytest
import torch
from integration.operator_samples import check_operator

import tilewright as tw

LAYERS = """
    conv2d conv_transpose1d max_pool2d avg_pool2d adaptive_avg_pool2d
    pad.constant
"""
OTHERS = """
    __getitem__ as_strided_scatter cumsum div.trunc_rounding scatter_reduce.mean slice_scatter sort
    diagonal_scatter unfold var_mean bucketize cummin histc masked_scatter
"""


@pytest.mark.parametrize("name", [f"nn.functional.{x}" for x in LAYERS.split()] + OTHERS.split())
def test_values_and_gradients_match_eager_mode(name):
    with tw.backend("sim"):
        counts = check_operator(name, torch.float32, most=2, dynamic=False)
    assert counts["passed"] and not counts["failed"]
