"""Long reductions, scans and products with few results are shared among blocks."""

import numpy as np
import pytest

import tilewright as tw

# Each with the most times that it may read its argument. Tiles of a product share their factors.
TALL = {
    "sum": (lambda x: x.sum(0), 1),
    "position": (lambda x: x.argmin(0), 1),
    "extremes": (lambda x: (x.max(0), x.min(0), np.abs(x).sum(0)), 1),
    "transposed": (lambda x: (x.T * 2).sum(1), 1),
    "gram matrix": (lambda x: x.T @ x, 4),
    "range": (lambda x: (x - x.min(0)) * (x.max(0) - x.min(0)), 2),
    "deviations": (lambda x: np.abs(x - x.max(0)).sum(0), 2),
}


@pytest.mark.parametrize("shape", [(72_000, 16), (70_001, 17)])
@pytest.mark.parametrize("name", TALL)
def test_a_tall_table_is_exact_on_small_integers(backend, name, shape):
    function, _ = TALL[name]
    x = np.random.default_rng(0).integers(1, 9, shape).astype(np.float32)
    x[-1, 0], x[:, 1] = 0, -x[:, 1]
    np.testing.assert_array_equal(tw.jit(function)(x), function(x), strict=True)


@pytest.mark.parametrize(("target", "least"), [("cpu", 16), ("h100", 132)])
@pytest.mark.parametrize("rows", [500_000, 500_009])
@pytest.mark.parametrize("name", TALL)
def test_many_blocks_share_each_pass_over_a_tall_table(name, rows, target, least):
    function, passes = TALL[name]
    report = tw.analyze(tw.jit(function), tw.Tensor[(rows, 32), tw.float32], target=target)
    assert report.kernels[0].blocks >= least
    assert report.traffic["gmem"].read < (passes + 0.25) * rows * 32 * 4
    if name == "deviations":
        assert sum(kernel.blocks >= least for kernel in report.kernels) == 2


@pytest.mark.parametrize("shape", [(2**22,), (2**22 + 5,), (500_000, 32)])
def test_each_part_finds_its_maximum_and_position_together(shape):
    best = tw.jit(lambda x: tw.argmax(x, 0))
    report = tw.analyze(best, tw.Tensor[shape, tw.float32], target="h100")
    assert len(report.kernels) == 2
    assert report.traffic["gmem"].read < 1.1 * np.prod(shape) * 4


def last_nonzero(a, b):
    return tw.where(b != 0, b, a)


def then(first_scale, first_shift, scale, shift):
    return first_scale * scale, first_shift * scale + shift


@pytest.mark.parametrize("shape", [(1_100_003,), (72_000, 16)])
def test_a_long_scan_keeps_its_order(backend, shape):
    @tw.jit
    def scans(x):
        return tw.cumsum(x, 0, reverse=True), tw.scan(x, 0, last_nonzero, 0)

    generator = np.random.default_rng(0)
    x = generator.integers(1, 99, shape, np.int32) * (generator.random(shape) < 1e-4)
    positions = np.indices(shape)[0]
    latest = np.maximum.accumulate(np.where(x != 0, positions, 0))
    from_end, filled = scans(x)
    np.testing.assert_array_equal(from_end, np.cumsum(x[::-1], 0)[::-1])
    np.testing.assert_array_equal(filled, np.take_along_axis(x, latest, 0))


def test_a_long_scan_of_pairs(backend):
    recurrence = tw.jit(lambda a, b: tw.scan((a.T, b.T), 1, then, (1, 0))[1])
    a, b = np.random.default_rng(0).choice(np.int32([-1, 1]), (2, 70_001, 16))
    signs = np.cumprod(a, 0)
    np.testing.assert_array_equal(recurrence(a, b).T, signs * np.cumsum(signs * b, 0))


def softmax(x):
    return np.exp(x - x.max()) / np.exp(x - x.max()).sum()


def instance_norm(x):
    return (x - x.mean((1, 2), keepdims=True)) / x.std((1, 2), keepdims=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x.cumsum(), (2**22,)),
        (lambda x: x.cumsum(), (4_000_037,)),
        (lambda x: np.maximum.accumulate(x), (250_000, 16)),
        (lambda x: x.cumsum(1), (8, 500_000)),
        (lambda x: x / np.linalg.norm(x), (2**22,)),
        (lambda x: (x - x.mean()) / x.std(), (4_000_037,)),
        (softmax, (2**22,)),
        (instance_norm, (3, 1024, 1024)),
    ],
)
def test_no_pass_is_left_to_a_few_blocks(function, shape):
    """One block would take over a hundred times the roofline."""
    report = tw.analyze(tw.jit(function), tw.Tensor[shape, tw.float32], target="h100")
    assert report.time_ns < 8 * report.roofline_ns


def test_a_vocabularys_best_token_is_found_by_many_blocks():
    best = tw.jit(lambda logits: logits.argmax(-1))
    report = tw.analyze(best, tw.Tensor[(1, 151_936), tw.float32], target="h100")
    assert report.kernels[0].blocks >= 32


@pytest.mark.parametrize(("target", "least"), [("cpu", 16), ("h100", 64)])
def test_a_short_vector_beside_a_long_one_is_shared_among_blocks(target, least):
    density = tw.jit(lambda x, samples: np.exp(-((x[:, None] - samples) ** 2)).sum(1))
    vectors = tw.Tensor[(64,), tw.float32], tw.Tensor[(200_000,), tw.float32]
    assert tw.analyze(density, *vectors, target=target).kernels[0].blocks >= least
