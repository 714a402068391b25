"""Writes a fuzzer's first inputs and its dictionary: `seeds.py ptx|ir FOLDER DICTIONARY`."""

import ast
import os
import re
import sys
import warnings
from functools import partial
from pathlib import Path

TESTS = Path(__file__).parents[1]
SOURCE = TESTS.with_name("csrc")
sys.path[:0] = [str(TESTS), str(TESTS.parent / "examples")]
os.environ["TILEWRIGHT_CHECK_PASSES"] = "1"  # which keeps the text of each

import kernels  # noqa: E402
import numpy as np  # noqa: E402
from simulator import snippets  # noqa: E402
from tensor.random_functions.check import Case  # noqa: E402

import tilewright as tw  # noqa: E402
from tilewright.layout import Layout  # noqa: E402

TARGETS = "cpu", "sm_80", "sm_90", "sm_100", "sm_120"


def strings_in(pattern):
    for path in TESTS.glob(pattern):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


@tw.jit
def placed(x):
    with tw.Mesh("block", rows=4) as blocks, tw.Mesh("thread", warp=4, lane=32) as threads:
        staged = tw.reshard(x, (blocks.rows, None), "smem", layout=Layout((64, 256), (260, 1)))
        mine = tw.reshard(staged, ((blocks.rows, threads.warp), threads.lane), "rmem")
        return tw.reshard(mine + 1, (None, None), "gmem")


@tw.jit
def sample(x: tw.Tensor[(tw.Dim("n", 1), 32), tw.float32], counts):
    values, positions = tw.topk(x, 2)
    np.add.at(counts, positions, 1)
    return tw.take_along_axis(x, positions, 1), tw.sort(values), np.cumsum(x, 0)


def programs(targets):
    x, cube = np.ones((256, 256), np.float16), np.ones((1, 64, 64), np.float16)
    for target in targets:
        yield tw.compile(kernels.softmax, x, x, 64, target=target)
        yield tw.compile(kernels.attention, *[cube] * 4, 1.0, 64, 64, 64, True, target=target)
        for matmul in kernels.matmul, kernels.matmul.replace_hints(num_ctas=2):
            yield tw.compile(matmul, x, x, x.copy(), 256, 64, 64, target=target)
        yield tw.compile(placed, x, target=target)
        yield tw.compile(
            sample, np.ones((4, 32), np.float32), np.zeros(32, np.int32), target=target
        )


def ptx_seeds():
    yield from (path.read_text() for path in TESTS.glob("simulator/foreign/*.ptx"))
    bodies = (text for text in strings_in("simulator/test_*.py") if text.strip().endswith(";"))
    yield from (snippets.module(body, [None, None]) for body in bodies)
    for program in programs(TARGETS[1:]):
        yield from program._program.kernel_sources()


def print_ir(function, *arguments):
    return [tw.compile(function, *arguments, target="cpu").ir]


def ir_seeds():
    yield from (text for text in strings_in("**/*.py") if " = " in text and "%" in text)
    for program in programs(TARGETS):
        yield from (text for _, text in tw._core.program_passes(program._program))
    for case in map(Case, range(40)):
        yield case.outcome(partial(print_ir, case.compiled))[0]


def words_in(*patterns):
    """Those in the parser's string literals, so the dictionary grows with the grammar."""
    texts = [path.read_text() for pattern in patterns for path in SOURCE.glob(pattern)]
    literals = re.findall(r'"((?:\\.|[^"\\\n])*)"', "\n".join(texts))
    return {word for literal in literals for word in re.findall(r"[%.]?\w[\w:]*", literal)}


def ptx_words():
    words = words_in("sim/parse/*.c", "sim/instructions/*.[ch]")
    return words | {f".{word}" for word in words if word[0] not in "%."}


def ir_words():
    attributes = re.findall(r"X\([A-Z_]+, (\w+),", (SOURCE / "ir/attributes.h").read_text())
    tables = "opcodes.h", "attributes.c", "dtype.[ch]", "parse.c", "scanner.c"
    return words_in(*(f"ir/{name}" for name in tables)) | {*attributes}


if __name__ == "__main__":
    warnings.simplefilter("ignore", tw.TileWarning)
    language, folder, dictionary = sys.argv[1:]
    seeds, words = {"ptx": (ptx_seeds, ptx_words), "ir": (ir_seeds, ir_words)}[language]
    for number, seed in enumerate(dict.fromkeys(seeds())):
        Path(folder, f"seed{number}").write_text(seed)
    Path(dictionary).write_text("".join(f'"{word}"\n' for word in sorted(words())))
