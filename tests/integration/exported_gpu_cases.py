"""Run by test_exported_gpu_code.py, with the simulator's libcudart on the loader's path."""

import ctypes

import kernels
import numpy as np
import pytest
from exporting import BAD_ARGUMENT, FAILED, OK, Exported, as_tensor

import tilewright as tw

M = tw.Dim("M")
TO_DEVICE, TO_HOST = 1, 2


def halves(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float16)


def on_device(array):
    cuda, address = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
    assert cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(array.nbytes)) == 0
    tensor = as_tensor(array, data=address.value, device_type=2)
    copy(tensor.data, array.ctypes.data, array.nbytes, TO_DEVICE)
    return tensor


def copy(to, source, size, kind):
    pointers = map(ctypes.c_void_p, (to, source))
    cuda = ctypes.CDLL("libcudart.so.13")
    assert cuda.cudaMemcpyAsync(*pointers, ctypes.c_size_t(size), kind, None) == 0


def read(tensor):
    array = np.empty_like(tensor.array)
    copy(array.ctypes.data, tensor.data, array.nbytes, TO_HOST)
    return array


def test_a_matmul_has_a_variant_with_tma_and_others_for_any_view(tmp_path):
    example = tw.Tensor[(64, 64), tw.float16]
    matmul = Exported(tmp_path, kernels.matmul, *[example] * 3, 64, 64, 32, target="h100")
    assert "cp.async.bulk.tensor" in (tmp_path / "matmul.c").read_text()
    for a in halves(100, 72), halves(100, 75), halves(75, 100).T, halves(100, 0):
        b, c = halves(a.shape[1], 88), np.ones((100, 88), np.float16)
        assert matmul(a, b, c, (2, 2, 1)) == (OK, "")
        kernels.assert_close(c, kernels.wide(a) @ b)
    assert "but it may have from 0 to 65535" in matmul(a, b, c, (1, 65536, 1))[1]


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    @tw.jit
    def layers(x: tw.Tensor[(M, 64), tw.float16], weights, rows):
        for number in range(weights.shape[0]):
            x = tw.tanh(x @ weights[number] * 0.125)
        assert tw.max(rows) < 1000, "too far"
        return x[rows]

    examples = {"weights": tw.Tensor[(3, 64, 64), tw.float16], "rows": tw.Tensor[4, tw.int32]}
    return Exported(tmp_path_factory.mktemp("layers"), layers, **examples, target="h100")


@pytest.mark.parametrize("count", [3, 200])
def test_a_tensor_function_on_device_arrays(layers, count):
    x, weights, rows = halves(count, 64), halves(3, 64, 64), np.int32([2, 0, count - 1, 1])
    out = on_device(halves(4, 64))
    assert layers(on_device(x), weights, on_device(rows), out) == (OK, "")
    for weight in weights:
        x = np.tanh(kernels.wide(x) @ weight / 8)
    np.testing.assert_allclose(read(out), x[rows], atol=3e-3)


def test_repeated_calls_replay_as_a_graph_of_launches_that_overlap(tmp_path):
    @tw.jit
    def shifted(x: tw.Tensor[M, tw.int32], step):
        for _ in range(5):
            x[:] = np.roll(x, 1) + step

    exported = Exported(tmp_path, shifted, step=1, target="h100")
    assert "griddepcontrol.wait" in (tmp_path / "shifted.c").read_text()
    graphs = ctypes.c_int.in_dll(ctypes.CDLL("libcudart.so.13"), "simulated_graph_launches")
    before, arrays = graphs.value, [np.arange(size, dtype=np.int32) for size in (50, 70)]
    placed = [on_device(array) for array in arrays]
    for step, which in [(1, 0), (1, 1), (2, 0), (1, 0)]:
        for _ in range(10):
            assert exported(placed[which], step) == (OK, "")
        arrays[which] = np.roll(arrays[which], 50) + 50 * step
        np.testing.assert_array_equal(read(placed[which]), arrays[which])
    assert graphs.value > before


def test_a_persistent_matmul_with_sizes_from_the_host(tmp_path):
    @tw.jit
    def linear(x: tw.Tensor[(2, M, 16), tw.float16], weights: tw.Tensor[(16, 64), tw.float16]):
        return x @ weights

    exported = Exported(tmp_path, linear, target="h100")
    x, weights, out = halves(2, 9000, 16), halves(16, 64), np.zeros((2, 9000, 64), np.float16)
    assert "%nctaid.x" in (tmp_path / "linear.c").read_text()
    assert exported(x, weights, out) == (OK, "")
    kernels.assert_close(out, kernels.wide(x) @ weights)


def test_errors(layers):
    x, weights, rows, out = halves(3, 64), halves(3, 64, 64), np.zeros(4, np.int32), halves(4, 64)
    status, message = layers(x, weights, rows + 1000, out)
    assert status == FAILED and "too far" in message
    assert "16 bytes" in layers(halves(193)[1:].reshape(3, 64), weights, rows, out)[1]
    elsewhere = as_tensor(weights, device_type=2, device_id=1)
    status, message = layers(on_device(x), elsewhere, rows, out)
    assert status == BAD_ARGUMENT and "'weights' is on device 1" in message
    assert layers(x, elsewhere, rows, out)[0] == FAILED
    assert layers(x, weights, rows, out) == (OK, "")
