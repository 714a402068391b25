"""Times NumPy programs under `tw.jit`, beside NumPy itself and `jax.jit`, as a Markdown table.

    python benchmarks/cpu/numpy_code.py [PROGRAM ...]

Every answer is checked against NumPy's. JAX has its arrays ready, and knows each number of steps.
"""

import functools
import inspect
import statistics
import sys

import jax
import jax_programs
import numpy as np
import numpy_programs
from measure import Peer, compare, describe_machine, duration

import tilewright as tw


def cases():
    """For each program, a label and its arguments."""
    random = np.random.default_rng(0)
    normal = functools.partial(random.standard_normal, dtype=np.float32)
    centres = normal((32, 16)) * 4
    points = centres[random.integers(32, size=100_000)] + normal((100_000, 16))
    bodies = random.standard_normal((2, 1024, 3))
    axis, labels = np.linspace(-1.5, 1.5, 768), random.integers(10, size=50_000)
    noise, features = random.standard_normal((50_000, 128)), normal((50_000, 64))
    return {
        "k_means": ("100,000 x 16, 32 centres, float32", points, centres + 0.5, 5),
        "n_body": ("1,024 bodies, float64", *bodies, random.random(1024) / 1024, 0.01, 3),
        "diffusion": ("1024 x 1024, float64", random.random((1024, 1024)), 0.2, 20),
        "asian_option": ("50,000 x 128, float64", noise, 100.0, 95.0, 0.03, 0.2),
        "mandelbrot": ("768 x 768, float64", axis - 0.5, axis, 20),
        "life": ("2048 x 2048, uint8", random.integers(2, size=(2048, 2048), dtype=np.uint8), 10),
        "softmax_regression": ("50,000 x 64, float32", features, labels, normal((64, 10)), 0.5, 5),
        "edges": ("2048 x 2048, float32", random.random((2048, 2048), np.float32)),
    }  # fmt: skip


def check(expected, results):
    for got, wanted in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        assert got.dtype == wanted.dtype
        tolerance = 1e-4 if wanted.dtype == np.float32 else 1e-9
        np.testing.assert_allclose(got, wanted, tolerance, tolerance)


def measure(name, arguments):
    plain = getattr(numpy_programs, name)
    ours, static = tw.jit(plain), {"steps"} & inspect.signature(plain).parameters.keys()
    theirs = jax.jit(getattr(jax_programs, name), static_argnames=static)
    placed = [jax.device_put(x) if isinstance(x, np.ndarray) else x for x in arguments]
    peers = [
        Peer("NumPy", lambda: plain(*arguments)),
        Peer("jax.jit", lambda: jax.block_until_ready(theirs(*placed))),
    ]
    return compare(
        name, lambda: ours(*arguments), functools.partial(check, plain(*arguments)), peers
    )


def main():
    jax.config.update("jax_enable_x64", True)
    print(f"{describe_machine()}; jax {jax.__version__}\n")
    print("| Program | Data | Tilewright | Over NumPy | Over jax.jit |")
    print("| --- | --- | ---: | ---: | ---: |")
    ratios, chosen = [], cases()
    for name in sys.argv[1:] or chosen:
        label, *arguments = chosen[name]
        rows = measure(name, arguments)
        ratios.append([row.ratio for row in rows])
        cells = [name, label, duration(rows[0].ours), *(f"{ratio:.2f}" for ratio in ratios[-1])]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = map(statistics.geometric_mean, zip(*ratios, strict=True))
    cells = [f"{mean:.2f}" for mean in means]
    print(f"| Geometric mean | | | {' | '.join(cells)} |")


if __name__ == "__main__":
    with tw.backend("cpu"):
        main()
