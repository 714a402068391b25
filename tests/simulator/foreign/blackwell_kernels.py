"""Gluon kernels for tensor memory, `tcgen05` and clusters.

The author picks the tiles and the order of the waits. The descriptors, the addresses in tensor
memory and the masks of blocks are the compiler's.
"""

import triton
import triton.language as tl
from hopper_kernels import fetch, new_barriers, store_sums
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def centre_columns(x, out, SIZE: tl.constexpr):
    """With `num_ctas`, each block holds some rows, so the sums cross the cluster."""
    at = tl.arange(0, SIZE)[:, None] * 16 + tl.arange(0, 16)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, values - tl.sum(values))


@triton.jit
def load_rows(x, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    return tl.load(x + tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :])


@triton.jit
def scaled_product(
    a, a_scales, b, b_scales, c,
    TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, BLOCK: tl.constexpr, FORMAT: tl.constexpr,
):  # fmt: skip
    """c = a @ b.T, of one tile each, with a row of scales for each of their rows."""
    width: tl.constexpr = TK // 2 if FORMAT == "e2m1" else TK
    left, left_scales = load_rows(a, TM, width), load_rows(a_scales, TM, TK // BLOCK)
    right, right_scales = load_rows(b, TN, width), load_rows(b_scales, TN, TK // BLOCK)
    sums = tl.dot_scaled(left, left_scales, FORMAT, right.T, right_scales, FORMAT)
    tl.store(c + tl.arange(0, TM)[:, None] * TN + tl.arange(0, TN)[None, :], sums)


@gluon.jit
def new_sums(M: gl.constexpr, N: gl.constexpr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout((M, N), 1)
    return blackwell.allocate_tensor_memory(gl.float32, (M, N), layout)


@gluon.jit
def load_like(x, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))
    columns = gl.arange(0, N, gl.SliceLayout(0, layout))
    return gl.load(x + rows[:, None] * N + columns[None, :])


@gluon.jit
def add_product(a, b, c, TRANSPOSED: gl.constexpr, SHAPE: gl.constexpr):
    """c += a @ b, or a.T @ b.T, of one tile each. `SHAPE` is that of the loads and stores."""
    left = gl.allocate_shared_memory(a.dtype, a.block_type.shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_type.shape, b.layout)
    barriers = new_barriers(2)
    fetch(a, b, left, right, barriers.index(0), 0)
    first = left.permute((1, 0)) if TRANSPOSED else left
    second = right.permute((1, 0)) if TRANSPOSED else right
    sums = new_sums(first.shape[0], second.shape[1])
    layout: gl.constexpr = sums.get_reg_layout(instr_variant=SHAPE)
    sums.store(load_like(c, layout, sums.shape[0], sums.shape[1]))
    mbarrier.wait(barriers.index(0), 0)
    blackwell.tcgen05_mma(first, second, sums, mbarriers=[barriers.index(1)])
    mbarrier.wait(barriers.index(1), 0)
    store_sums(c, sums.load(layout))


@gluon.jit
def left_in_tensor_memory(a, b, c):
    """c = a @ b.T, with 128 rows."""
    right = gl.allocate_shared_memory(b.dtype, b.block_type.shape, b.layout)
    barriers = new_barriers(2)
    mbarrier.expect(barriers.index(0), b.block_type.nbytes)
    tma.async_load(b, [0, 0], barriers.index(0), right)
    shape: gl.constexpr = (128, right.shape[1])
    left = blackwell.allocate_tensor_memory(b.dtype, shape, blackwell.TensorMemoryLayout(shape, 1))
    left.store(load_like(a, left.get_reg_layout(), 128, right.shape[1]))
    sums = new_sums(128, right.shape[0])
    mbarrier.wait(barriers.index(0), 0)
    blackwell.tcgen05_mma(left, right.permute((1, 0)), sums, use_acc=False)
    blackwell.tcgen05_commit(barriers.index(1))
    mbarrier.wait(barriers.index(1), 0)
    store_sums(c, sums.load())


@gluon.jit
def cluster_barriers(COUNT: gl.constexpr, arrivals: gl.constexpr):
    barriers = mbarrier.allocate_mbarrier(COUNT)
    for stage in gl.static_range(COUNT):
        mbarrier.init(barriers.index(stage), arrivals)
    return barriers


@gluon.jit
def fetch_shared(a, b, left, right, full, depth):
    mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
    tma.async_load(a, [0, depth], full, left, multicast=True)
    tma.async_load(b, [depth, 0], full, right, multicast=True)


@gluon.jit
def multicast_to_wgmma(a, b, c, steps):
    """Each block of two has half the rows. A stage is free once both have arrived at it."""
    left = gl.allocate_shared_memory(a.dtype, a.block_type.shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_type.shape, b.layout)
    full, empty = cluster_barriers(1, 1).index(0), cluster_barriers(1, 1).index(0)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16], [[1, 0]])
    sums = gl.zeros((128, 32), gl.float32, layout)
    for step in range(steps):
        fetch_shared(a, b, left, right, full, step * left.shape[1])
        mbarrier.wait(full, step % 2)
        sums = hopper.warpgroup_mma(left, right, sums)
        hopper.cluster.barrier()
        mbarrier.arrive(empty, from_cta=0)
        mbarrier.wait(empty, step % 2)
    store_sums(c, sums)


@gluon.jit
def multicast_to_tcgen05(a, b, c, steps):
    """The same, with two stages, which the tensor cores of both blocks release."""
    left = gl.allocate_shared_memory(a.dtype, [2, 256, 32], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [2, 32, 32], b.layout)
    full, empty, done = cluster_barriers(2, 1), cluster_barriers(2, 2), cluster_barriers(1, 1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 32), 1, [[1, 0]])
    sums = blackwell.allocate_tensor_memory(gl.float32, (256, 32), layout)
    for step in range(steps):
        first, second = left.index(step % 2), right.index(step % 2)
        mbarrier.wait(empty.index(step % 2), step // 2 % 2 ^ 1)
        fetch_shared(a, b, first, second, full.index(step % 2), step * left.shape[2])
        mbarrier.wait(full.index(step % 2), step // 2 % 2)
        blackwell.tcgen05_mma(
            first, second, sums, use_acc=step > 0, multicast=True, mbarriers=[empty.index(step % 2)]
        )
    blackwell.tcgen05_commit(done.index(0))
    mbarrier.wait(done.index(0), 0)
    store_sums(c, sums.load())


@gluon.jit
def paired_product(a, b, c, steps, TRANSPOSED: gl.constexpr):
    """Two blocks make one product. Each holds half the rows of a, and half the columns of b."""
    left = gl.allocate_shared_memory(a.dtype, a.block_type.shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_type.shape, b.layout)
    full, done = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(done, 1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 64), 1, [[1, 0]], two_ctas=True)
    sums = blackwell.allocate_tensor_memory(c.dtype.element_ty, (256, 64), layout)
    for step in range(steps):
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        depth = step * left.shape[1]
        tma.async_load(a, [0, depth], full, left)
        tma.async_load(b, [0, depth] if TRANSPOSED else [depth, 0], full, right)
        mbarrier.wait(full, step % 2)
        second = right.permute((1, 0)) if TRANSPOSED else right
        blackwell.tcgen05_mma(left, second, sums, use_acc=step > 0, mbarriers=[done])
        mbarrier.wait(done, step % 2)
    store_sums(c, sums.load())


@gluon.jit
def fetch_whole(x, full):
    tile = gl.allocate_shared_memory(x.dtype, x.block_type.shape, x.layout)
    tma.async_load(x, [0] * len(x.block_type.shape), full, tile)
    return tile


@gluon.jit
def copy_scales(blocks, SPLIT: gl.constexpr):
    rows: gl.constexpr = blocks.shape[0] * 128
    count: gl.constexpr = blocks.shape[1] * 4
    layout: gl.constexpr = blackwell.TensorMemoryScalesLayout([[SPLIT, 0]])
    scales = blackwell.allocate_tensor_memory(blocks.dtype, (rows, count), layout)
    digits = blocks.reshape((rows // 128, count // 4, 32, 4, 4))
    blackwell.tcgen05_copy(digits.permute((0, 3, 2, 1, 4)).reshape((rows, count)), scales)
    return scales


@gluon.jit
def scaled_pair(a, a_scales, b, b_scales, c, FORMAT: gl.constexpr):
    """Two blocks make one block-scaled product, c = a @ b.T."""
    full, done = mbarrier.allocate_mbarrier(two_ctas=True), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(done, 1)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 128), 1, [[1, 0]], two_ctas=True)
    sums = blackwell.allocate_tensor_memory(gl.float32, (256, 128), layout)
    scale_bytes: gl.constexpr = a_scales.nbytes_per_cta + b_scales.nbytes_per_cta
    mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta + scale_bytes)
    left, right = fetch_whole(a, full), fetch_whole(b, full).permute((1, 0))
    left_blocks, right_blocks = fetch_whole(a_scales, full), fetch_whole(b_scales, full)
    mbarrier.wait(full, 0)
    left_scales, right_scales = copy_scales(left_blocks, 1), copy_scales(right_blocks, 0)
    blackwell.tcgen05_mma_scaled(
        left,
        right,
        sums,
        left_scales,
        right_scales,
        FORMAT,
        FORMAT,
        use_acc=False,
        mbarriers=[done],
    )
    mbarrier.wait(done, 0)
    store_sums(c, sums.load())
