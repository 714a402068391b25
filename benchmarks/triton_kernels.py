"""The example kernels as a Triton user would write them.

They are the peer in the GPU benchmarks, and the source of most of the simulator's fixtures.
"""

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, size, T: tl.constexpr):
    at = tl.program_id(0) * T + tl.arange(0, T)
    inside = at < size
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@triton.jit
def softmax(x, out, width, T: tl.constexpr):
    columns = tl.arange(0, T)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, inside, -float("inf")).to(tl.float32)
    e = tl.exp(row - tl.max(row))
    tl.store(out + at, e / tl.sum(e), inside)


@triton.jit
def rms_norm(x, weight, out, width, eps, T: tl.constexpr):
    columns = tl.arange(0, T)
    at, inside = tl.program_id(0) * width + columns, columns < width
    row = tl.load(x + at, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + eps)
    tl.store(out + at, row * scale * tl.load(weight + columns, inside).to(tl.float32), inside)


@triton.jit
def tile_of_block(m, n, TM: tl.constexpr, TN: tl.constexpr):
    """Blocks take the result's tiles eight rows at a time, so that they share operands in L2."""
    group_size = 8 * tl.cdiv(n, TN)
    first_row, place = tl.program_id(0) // group_size * 8, tl.program_id(0) % group_size
    height = tl.minimum(tl.cdiv(m, TM) - first_row, 8)
    return first_row + place % height, place // height


@triton.jit
def matmul(
    a, b, c, m, n, k, a_row, a_column, b_row, b_column,
    TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, SUMS: tl.constexpr,
):  # fmt: skip
    i, j = tile_of_block(m, n, TM, TN)
    rows, columns = i * TM + tl.arange(0, TM)[:, None], j * TN + tl.arange(0, TN)[None, :]
    depths = tl.arange(0, TK)
    a += rows * a_row + depths[None, :] * a_column
    b += depths[:, None] * b_row + columns * b_column
    acc = tl.zeros((TM, TN), SUMS)
    for start in range(0, k, TK):
        left = tl.load(a, (rows < m) & (depths[None, :] < k - start), 0.0)
        right = tl.load(b, (depths[:, None] < k - start) & (columns < n), 0.0)
        acc = tl.dot(left, right, acc, out_dtype=SUMS)
        a += TK * a_column
        b += TK * b_row
    tl.store(c + rows * n + columns, acc, (rows < m) & (columns < n))


@triton.jit
def matmul_tma(a, b, c, m, n, k, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr):
    i, j = tile_of_block(m, n, TM, TN)
    acc = tl.zeros((TM, TN), tl.float32)
    for start in range(0, k, TK):
        acc = tl.dot(a.load([i * TM, start]), b.load([start, j * TN]), acc)
    c.store([i * TM, j * TN], acc.to(c.dtype))


@triton.jit
def scales_of_tile(scales, i, step, ROWS: tl.constexpr, COUNT: tl.constexpr):
    """Each 128 rows by 4 scales are stored together, in the order that tensor memory has them."""
    blocks = scales.load([i * (ROWS // 128), step * (COUNT // 4), 0, 0])
    blocks = blocks.reshape(ROWS // 128, COUNT // 4, 32, 4, 4)
    return blocks.trans(0, 3, 2, 1, 4).reshape(ROWS, COUNT)


@triton.jit
def scaled_matmul_tma(
    a, a_scales, b, b_scales, c, m, n, k,
    TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr, BLOCK: tl.constexpr, FORMAT: tl.constexpr,
):  # fmt: skip
    """c = a @ b.T. Two float4 elements share a byte."""
    width: tl.constexpr = TK // 2 if FORMAT == "e2m1" else TK
    i, j = tile_of_block(m, n, TM, TN)
    acc = tl.zeros((TM, TN), tl.float32)
    for step in range(tl.cdiv(k, TK)):
        left, right = a.load([i * TM, step * width]), b.load([j * TN, step * width])
        left_scales = scales_of_tile(a_scales, i, step, TM, TK // BLOCK)
        right_scales = scales_of_tile(b_scales, j, step, TN, TK // BLOCK)
        acc = tl.dot_scaled(left, left_scales, FORMAT, right.T, right_scales, FORMAT, acc)
    c.store([i * TM, j * TN], acc.to(c.dtype))


@triton.jit
def attend(query, keys, values, scale, top, total, acc, visible, FOLDED: tl.constexpr):
    """One step of the online softmax, spelled as in the example, or as in Triton's tutorial."""
    scores = tl.dot(query, keys.T) if FOLDED else tl.dot(query, keys.T) * scale
    if visible is not None:
        scores = tl.where(visible, scores, -float("inf"))
    if FOLDED:
        scale *= 1.4426950408889634
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights, decay = tl.exp2(scores * scale - new_top[:, None]), tl.exp2(top - new_top)
    else:
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
    acc = tl.dot(weights.to(values.dtype), values, acc * decay[:, None])
    return new_top, total * decay + tl.sum(weights, 1), acc


@triton.jit
def attention(
    q, k, v, out, length, scale,
    D: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, CAUSAL: tl.constexpr,
    FOLDED: tl.constexpr,
):  # fmt: skip
    """Over (heads, length, D) arrays whose length is a multiple of TM and TN."""
    i, first = tl.program_id(0), tl.program_id(1) * length
    rows, features = i * TM + tl.arange(0, TM)[:, None], tl.arange(0, D)[None, :]
    query = tl.load(q + (first + rows) * D + features)
    top, total = tl.full((TM,), -float("inf"), tl.float32), tl.zeros((TM,), tl.float32)
    acc = tl.zeros((TM, D), tl.float32)
    diagonal = i * TM // TN * TN if CAUSAL else length  # the keys before it need no mask
    for start in range(0, diagonal, TN):
        at = (first + start + tl.arange(0, TN)[:, None]) * D + features
        top, total, acc = attend(
            query, tl.load(k + at), tl.load(v + at), scale, top, total, acc, None, FOLDED
        )
    if CAUSAL:
        for start in range(diagonal, (i + 1) * TM, TN):
            columns = start + tl.arange(0, TN)
            at = (first + columns[:, None]) * D + features
            keys, values, visible = tl.load(k + at), tl.load(v + at), rows >= columns[None, :]
            top, total, acc = attend(query, keys, values, scale, top, total, acc, visible, FOLDED)
    tl.store(out + (first + rows) * D + features, acc / total[:, None])


@triton.jit
def attention_tma(
    q, k, v, out, length, scale,
    D: tl.constexpr, TM: tl.constexpr, TN: tl.constexpr, CAUSAL: tl.constexpr,
    FOLDED: tl.constexpr,
):  # fmt: skip
    """The same, through descriptors of (heads * length, D) arrays."""
    i, first = tl.program_id(0), tl.program_id(1) * length
    rows = i * TM + tl.arange(0, TM)[:, None]
    query = q.load([first + i * TM, 0])
    top, total = tl.full((TM,), -float("inf"), tl.float32), tl.zeros((TM,), tl.float32)
    acc = tl.zeros((TM, D), tl.float32)
    diagonal = i * TM // TN * TN if CAUSAL else length
    for start in range(0, diagonal, TN):
        keys, values = k.load([first + start, 0]), v.load([first + start, 0])
        top, total, acc = attend(query, keys, values, scale, top, total, acc, None, FOLDED)
    if CAUSAL:
        for start in range(diagonal, (i + 1) * TM, TN):
            visible = rows >= start + tl.arange(0, TN)[None, :]
            keys, values = k.load([first + start, 0]), v.load([first + start, 0])
            top, total, acc = attend(query, keys, values, scale, top, total, acc, visible, FOLDED)
    out.store([first + i * TM, 0], (acc / total[:, None]).to(out.dtype))
