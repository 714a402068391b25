"""`num_ctas` spreads a block over a cluster, and persistent loops keep their TMA store."""

import kernels
import numpy as np
import pytest
from kernels import poison, wide
from numpy.testing import assert_allclose, assert_array_equal
from ptx.test_matmul import check_product, product_kernel

import tilewright as tw

HALF = np.float16


@pytest.fixture(params=["h100", "b200"])
def gpu(request, make_gpu):
    return make_gpu(request.param)


@pytest.mark.parametrize(
    ("blocks", "tiles", "orders"),
    [
        (2, (256, 256, 64), "CC"),
        (2, (256, 64, 32), "FF"),
        (4, (512, 96, 32), "CF"),
        (16, (128, 512, 32), "CC"),
    ],
)
def test_a_cluster_multicasts_what_its_blocks_share(gpu, small, blocks, tiles, orders):
    a = np.asarray(small(tiles[0] + 8, 5 * tiles[2] + 8, dtype=HALF), order=orders[0])
    b = np.asarray(small(5 * tiles[2] + 8, 2 * tiles[1] + 8, dtype=HALF), order=orders[1])
    _, launch = check_product(gpu, product_kernel(num_ctas=blocks), a, b, tiles)
    source = gpu.source(*launch)
    assert f".reqnctapercluster {min(blocks, 8)}," in source
    assert "multicast" in source
    assert " 0 bytes spill stores" in gpu.assemble(*launch)


def test_a_shared_operand_is_read_once(gpu, small):
    sectors, a = [], small(256, 256, dtype=HALF)
    for blocks in (1, 2):
        with tw.backend("sim", target=gpu.target), tw.sim.profile() as counters:
            x, out = tw.to_device(a), tw.to_device(a)
            kernels.matmul.replace_hints(num_ctas=blocks)[2 // blocks](
                x, x, out, 128 * blocks, 256, 64
            )
        sectors.append(counters.global_sectors)
    assert sectors == [4 * a.nbytes // 32, 3 * a.nbytes // 32]


def test_attention_shares_its_keys_and_values(gpu, normal):
    q, k, v = normal(3, 2, 512, 32, dtype=HALF)
    out, kernel = poison(2, 512, 32, dtype=HALF), kernels.attention.replace_hints(num_ctas=2)
    launch = q, k, v, out, 0.2, 32, 256, 64, True
    gpu.run(kernel, (2, 2), *launch)
    assert_allclose(out, kernels.attention_reference(q, k, v, 0.2, True), atol=2e-3)
    assert gpu.source(kernel, *launch).count("bytes.multicast") == 2


def test_a_ring_is_not_shared_by_loads_that_are_multicast_and_loads_that_are_not(gpu, small):
    """Each block loads as many bytes in both loops: a common tile, and then its own half of one."""

    @tw.kernel(num_ctas=2, num_stages=2)
    def two_loops(a, b, c):
        left, right = tw.load(a, (0, 0), (256, 32)), tw.load(b, (0, 0), (16, 64))
        total = tw.zeros((256, 64), tw.float32)
        for k in range(2):
            total = tw.mma(left, tw.load(b, (k, 0), (32, 64)), total)
        for k in range(8):
            total = tw.mma(tw.load(a, (0, k), (256, 16)), right, total)
        tw.store(c, (0, 0), total)

    a, b, c = small(256, 128, dtype=HALF), small(64, 64, dtype=HALF), poison(256, 64)
    gpu.run(two_loops, 1, a, b, c)
    first = wide(a[:, :32]) @ (wide(b[:32]) + wide(b[32:]))
    assert_array_equal(c, first + wide(a) @ np.tile(wide(b[:16]), (8, 1)))


@pytest.mark.parametrize(
    ("target", "disabled"), [("a100", ""), ("h100", "clusters"), ("h100", "tma")]
)
def test_without_clusters_the_answer_is_the_same(make_gpu, small, monkeypatch, target, disabled):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    gpu, a, b = make_gpu(target), small(136, 64, dtype=HALF), small(64, 72, dtype=HALF)
    _, launch = check_product(gpu, product_kernel(num_ctas=2), a, b, (128, 64, 32))
    assert "percluster" not in gpu.source(*launch)


def test_a_row_that_is_reduced_is_not_repeated_in_each_block(gpu, normal):
    x, out = normal(3, 1000), poison(3, 1000)
    plain = gpu.run(kernels.softmax, 3, x, out, 1024)
    hinted = gpu.run(kernels.softmax.replace_hints(num_ctas=2), 3, x, out, 1024)
    assert hinted.instructions == plain.instructions


@tw.kernel
def persistent(a, b, c, stop, WRAPS: tw.Constant[bool]):
    for i in range(tw.bid(0), tw.cdiv(a.shape[0], 256), tw.num_blocks(0)):
        if i == stop:
            break
        total = tw.zeros((256, 64), tw.float32)
        for k in range(tw.cdiv(a.shape[1], 32)):
            total = tw.mma(tw.load(a, (i, k), (256, 32)), tw.load(b, (k, 0), (32, 64)), total)
        tw.store(c, (0 if WRAPS else i, 0), total.astype(c.dtype))


@pytest.mark.parametrize(
    ("target", "blocks"), [("h100", 1), ("h100", 2), ("b200", 1), ("b200", 2), ("rtx5090", 1)]
)
def test_a_persistent_loop_stores_by_tma_until_it_breaks(make_gpu, small, target, blocks):
    gpu, kernel = make_gpu(target), persistent.replace_hints(num_ctas=blocks)
    a, b, c = small(1280, 96, dtype=HALF), small(96, 64, dtype=HALF), np.zeros((1280, 64), HALF)
    gpu.run(kernel, 2, a, b, c, 4, False)
    assert_array_equal(c[:1024], wide(a[:1024]) @ wide(b))
    assert not c[1024:].any()
    assert "bulk_group" in gpu.source(kernel, a, b, c, 4, False)


def test_the_last_of_several_stores_to_one_place_wins(gpu, small):
    a, b, c = small(768, 32, dtype=HALF), small(32, 64, dtype=HALF), poison(256, 64, dtype=HALF)
    gpu.run(persistent, 1, a, b, c, -1, True)
    assert_array_equal(c, wide(a[512:]) @ wide(b))


@pytest.mark.parametrize(
    ("tiles", "orders", "dtype", "is_paired"),
    [
        ((256, 256, 64), "CC", HALF, True),
        ((256, 128, 32), "FC", HALF, True),
        ((256, 32, 128), "CF", HALF, True),
        ((256, 64, 64), "CF", np.int8, True),
        ((256, 64, 64), "CC", HALF, False),  # a single panel has no halves
    ],
)
def test_two_blocks_of_a_b200_multiply_as_a_pair(make_gpu, small, tiles, orders, dtype, is_paired):
    a = np.asarray(small(272, 6 * tiles[2] + 16, dtype=dtype), order=orders[0])
    b = np.asarray(small(6 * tiles[2] + 16, tiles[1] + 16, dtype=dtype), order=orders[1])
    b200, total = make_gpu("b200"), np.float32 if dtype == HALF else np.int32
    _, launch = check_product(b200, product_kernel(num_ctas=2), a, b, tiles, total)
    assert ("mma.cta_group::2" in b200.source(*launch)) == is_paired
    b200.assemble(*launch)


def test_a_pair_halves_the_columns_of_a_factor_that_is_rearranged(make_gpu, small):
    def rearranged(tile):
        return tile.reshape((64, 2, 64)).transpose(0, 1).reshape((128, 64)).transpose()

    @tw.kernel(num_ctas=2)
    def product(a, b, c):
        total = tw.zeros((256, 128), tw.float32)
        for k in range(3):
            right = rearranged(tw.load(b, (k, 0), (64, 128)))
            total = tw.mma(tw.load(a, (0, k), (256, 64)), right, total)
        tw.store(c, (0, 0), total)

    b200, c = make_gpu("b200"), poison(256, 128)
    a, b = small(256, 192, dtype=HALF), small(192, 128, dtype=HALF)
    b200.run(product, 1, a, b, c)
    assert_array_equal(c, wide(a) @ wide(b).reshape(3, 64, 2, 64).swapaxes(1, 3).reshape(192, 128))
    assert "cta_group::2" in b200.source(product, a, b, c)


@pytest.mark.parametrize("disabled", ["", "pairs"])
def test_a_pair_in_a_persistent_loop_with_uneven_work(make_gpu, small, monkeypatch, disabled):
    @tw.kernel(num_ctas=2)
    def triangular(a, b, c):
        for i in range(3):
            total = tw.load(c, (i, 0), (256, 128))
            for k in range(i):
                total = tw.mma(tw.load(a, (i, k), (256, 32)), tw.load(b, (k, 0), (32, 128)), total)
            tw.store(c, (i, 0), total)

    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    b200, a, b, c = (
        make_gpu("b200"),
        small(768, 96, dtype=HALF),
        small(96, 128, dtype=HALF),
        small(768, 128),
    )
    expected = c + wide(a) * np.kron(np.tri(3, k=-1), np.ones((256, 32))) @ wide(b)
    b200.run(triangular, 1, a, b, c)
    assert_array_equal(c, expected)
    assert ("cta_group::2" in b200.source(triangular, a, b, c)) == (not disabled)


def test_no_more_clusters_share_a_multiprocessor_than_its_tensor_memory_serves():
    """Each block takes 256 of the 512 columns, so three must not fit the 228 KB."""
    x = tw.Tensor[(512, 512), tw.float16]
    kernel = product_kernel(num_ctas=2, num_stages=2)
    report = tw.analyze(
        kernel, x, x, tw.Tensor[(512, 512), tw.float32], 256, 256, 16, grid=(2, 2), target="b200"
    )
    assert 3 * (report.kernels[0].shared_bytes + 1024) > 228 * 1024
