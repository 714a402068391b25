"""With `dynamic=True`, even the sizes of a filter that is passed as an argument are symbolic."""

import torch
from torch.nn.functional import conv1d


def test_a_convolution_is_compiled_for_each_size_of_filter():
    def convolve(x, weight):
        return conv1d(x, weight, padding=1)

    options = {"fallback": False}
    compiled = torch.compile(convolve, backend="tilewright", dynamic=True, options=options)
    for size in (3, 5):
        x, weight = torch.randn(2, 4, 19), torch.randn(6, 4, size)
        torch.testing.assert_close(compiled(x, weight), convolve(x, weight))
