"""Random matmul pipelines: tiles of any size up to the largest, in many spellings of the loop.

The operands are small integers, so every order of summation gives NumPy's answer exactly.
"""

import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import tilewright as tw

ROWS = [16, 48, 64, 64, 96, 128, 128, 192, 256, 512]
COLUMNS = [8, 24, 32, 64, 80, 96, 128, 128, 176, 192, 256, 384]
DEPTHS = [16, 32, 40, 64, 64, 96, 128, 160, 256, 512]
DTYPES = [np.float16] * 4 + [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.int8, np.float32]
READS = ["load", "load", "load", "gather", "slice", "cast"]
LOOPS = ["range", "range", "backwards", "while", "break", "continue", "two"]
WRITES = ["store", "store", "scatter", "add", "atomic"]
MOST_ACCUMULATORS = 256 * 256
SKIPPED_TRIP = 1


@dataclass(frozen=True)
class Spelling:
    rows: int
    columns: int
    depth: int
    width: int  # of a second product, or 0 for none
    reads: tuple
    loop: str
    write: str
    is_persistent: bool


def read(array, row, column, shape, how):
    if how == "gather":
        rows = row * shape[0] + tw.arange(shape[0], dtype=tw.int32)[:, None]
        columns = column * shape[1] + tw.arange(shape[1], dtype=tw.int32)[None, :]
        return tw.gather(array, (rows, columns))
    if how == "slice":
        array, row = array.slice(0, row * shape[0], array.shape[0]), 0
    tile = tw.load(array, (row, column), shape, padding_mode=tw.PaddingMode.ZERO)
    return tw.negative(-tile.astype(tw.float32)).astype(array.dtype) if how == "cast" else tile


def add_trip(total, a, b, v, i, j, k, S):
    if not S.width:
        left = read(a, i, k, (S.rows, S.depth), S.reads[0])
        return tw.mma(left, read(b, k, j, (S.depth, S.columns), S.reads[1]), total)
    keys = read(b, 0, k, (S.depth, S.columns), S.reads[1])
    scores = tw.mma(a, keys, tw.zeros((S.rows, S.columns), total.dtype))
    weights = tw.maximum(tw.minimum(scores, 2), -2).astype(v.dtype)
    return tw.mma(weights, read(v, k, 0, (S.columns, S.width), S.reads[2]), total)


def multiply(a, b, v, i, j, trips, dtype, S):
    total = tw.zeros((S.rows, S.width if S.width else S.columns), dtype)
    left = read(a, i, 0, (S.rows, S.depth), S.reads[0]) if S.width else a
    if S.loop == "while":
        k = 0
        while k < trips:
            total = add_trip(total, left, b, v, i, j, k, S)
            k += 1
    elif S.loop == "backwards":
        for k in range(trips - 1, -1, -1):
            total = add_trip(total, left, b, v, i, j, k, S)
    elif S.loop == "two":
        for first in tw.static_iter(range(2)):
            for k in range(first, trips, 2):
                total = add_trip(total, left, b, v, i, j, k, S)
    else:
        for k in range(trips + (3 if S.loop == "break" else 0)):
            if S.loop == "break" and k == trips:
                break
            if S.loop == "continue" and k == SKIPPED_TRIP:
                continue
            total = add_trip(total, left, b, v, i, j, k, S)
    return total


def write(c, sums, i, j, total, S):
    rows = i * S.rows + tw.arange(S.rows, dtype=tw.int32)[:, None]
    columns = j * total.shape[1] + tw.arange(total.shape[1], dtype=tw.int32)[None, :]
    if S.write == "scatter":
        tw.scatter(c, (rows, columns), total)
    elif S.write == "atomic":
        tw.atomic_add(c, (rows, columns), total)
    elif S.write == "add":
        tw.store(c, (i, j), total + tw.load(c, (i, j), total.shape))
    else:
        tw.store(c, (i, j), total)
    if S.width:
        tw.store(sums, (i,), tw.sum(total, 1))


def pipeline(a, b, v, c, sums, trips, S: tw.Constant):
    if S.is_persistent:
        for i in range(tw.bid(0), tw.cdiv(c.shape[0], S.rows), tw.num_blocks(0)):
            write(c, sums, i, tw.bid(1), multiply(a, b, v, i, tw.bid(1), trips, c.dtype, S), S)
    else:
        i, j = tw.bid(0), tw.bid(1)
        write(c, sums, i, j, multiply(a, b, v, i, j, trips, c.dtype, S), S)


def choose_spelling(choose, dtype):
    while True:
        rows, columns, depth = (choose.choice(sizes) for sizes in (ROWS, COLUMNS, DEPTHS))
        width = choose.choice(COLUMNS) if choose.random() < 0.4 else 0
        is_slow = dtype is np.float32 and rows * columns * depth > 2**20
        if rows * (columns + width) <= MOST_ACCUMULATORS and not is_slow:
            reads = tuple(choose.choice(READS) for _ in range(3))
            ways = choose.choice(LOOPS), choose.choice(WRITES), choose.random() < 0.25
            return Spelling(rows, columns, depth, width, reads, *ways)


class Pipeline:
    def __init__(self, seed):
        self.choose, self.generator = random.Random(seed), np.random.default_rng(seed)
        choose = self.choose
        self.dtype = choose.choice(DTYPES)
        self.spelling = spelling = choose_spelling(choose, self.dtype)
        self.target = choose.choice(["sm_90", "sm_100", "sm_90", "sm_100", "sm_80"])
        self.hints = {
            "num_stages": choose.choice([None, None, None, 1, 2, 3, 5]),
            "num_warps": choose.choice([None] * 6 + [4, 8, 16]),
            "occupancy": choose.choice([None, None, 2, 4]),
            "num_ctas": choose.choice([None, None, None, 2, 4]),
        }
        self.kernel = tw.kernel(**self.hints)(pipeline)
        self.trips = choose.choice([0, 1, 2, 3, 5])
        rows = 2 * spelling.rows - choose.choice([0, 16, 5]) % spelling.rows
        self.step = spelling.columns if spelling.width else spelling.depth
        length = max(self.trips, 1) * self.step - choose.choice([0, 16]) % self.step
        depth, columns = (spelling.depth, length) if spelling.width else (length, spelling.columns)
        self.a, self.b = self.operand(rows, depth), self.operand(depth, columns)
        self.v = self.operand(columns, spelling.width or 1)
        self.sum_dtype = np.int32 if self.dtype is np.int8 else np.float32
        self.grid = 1 if spelling.is_persistent else 2

    def __str__(self):
        return f"{self.target} {np.dtype(self.dtype)} {self.spelling} {self.hints} {self.trips}"

    def operand(self, *shape):
        values = self.generator.integers(-1, 2, shape).astype(self.dtype)
        return np.asarray(values, order=self.choose.choice("CCF"))

    def arguments(self):
        c = np.ones((len(self.a), self.spelling.width or self.b.shape[1]), self.sum_dtype)
        sums = np.zeros(len(c), self.sum_dtype)
        return self.a, self.b, self.v, c, sums, self.trips, self.spelling

    def expected(self):
        a, b, v = (x.astype(np.float64) for x in (self.a, self.b, self.v))
        left, right = ((a @ b).clip(-2, 2), v) if self.spelling.width else (a, b)
        trip = np.arange(len(right)) // self.step
        is_used = trip < self.trips
        if self.spelling.loop == "continue":
            is_used &= trip != SKIPPED_TRIP
        return left[:, is_used] @ right[is_used]

    def check(self, backend):
        arguments, total = self.arguments(), self.expected()
        with tw.backend(backend, **({"target": self.target} if backend == "sim" else {})):
            self.kernel[self.grid](*arguments)
        accumulates = self.spelling.write in ("add", "atomic")
        np.testing.assert_array_equal(arguments[3], total + accumulates, str(self))
        if self.spelling.width:
            np.testing.assert_array_equal(arguments[4], total.sum(1), str(self))

    def ptx(self):
        return tw.compile(self.kernel, *self.arguments(), target=self.target).source
