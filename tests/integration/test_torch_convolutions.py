"""Each layout of a convolution takes another path on the CPU."""

import pytest
import torch

import tilewright as tw


@pytest.mark.parametrize(
    ("shape", "filters", "stride", "groups", "transposed", "layout"),
    [
        ((2, 33, 15, 14), (20, 33, 3, 3), 1, 1, False, torch.contiguous_format),
        ((2, 33, 15, 14), (20, 33, 3, 2), 2, 1, False, torch.channels_last),
        ((1, 6, 30, 41), (6, 1, 3, 3), 2, 6, False, torch.contiguous_format),
        ((3, 18, 9, 8), (18, 5, 4, 4), 2, 2, True, torch.contiguous_format),
    ],
)
def test_values_and_gradients_match_eager_mode(shape, filters, stride, groups, transposed, layout):
    def convolve(x, w):
        geometry = [stride] * 2, [1, 2], [1, 1], transposed, [0, 0], groups
        return torch.convolution(x, w, None, *geometry).tanh()

    def with_gradients(function):
        y = function(*arguments)
        return y, *torch.autograd.grad(y.square().sum(), arguments)

    torch.manual_seed(0)
    torch.compiler.reset()
    arguments = [
        (torch.randn(each) / 4).contiguous(memory_format=layout).requires_grad_()
        for each in (shape, filters)
    ]
    compiled = torch.compile(convolve, backend="tilewright", options={"fallback": False})
    with tw.backend("cpu"):
        actual = with_gradients(compiled)
    torch.testing.assert_close(actual, with_gradients(convolve), rtol=1e-4, atol=1e-4)
