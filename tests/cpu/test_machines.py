"""Code for processors that may not be at hand is at least compiled and assembled."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw

TARGETS = {"avx2": "x86_64", "avx512": "x86_64", "neon": "aarch64"}


def every_instruction():
    @tw.kernel
    def kernel(halves, singles, doubles, bytes_, integers, streamed):
        for array in tw.static_iter((halves, singles, doubles)):
            t = tw.load(array, (0, 0), (67, 67))
            t = tw.maximum(tw.floor(t), tw.sqrt(tw.ceil(t))) + tw.min(t, 1, keepdims=True)
            tw.store(array, (0, 0), tw.mma(t, t, tw.cumsum(t * t + t, 1)))
            tw.store(array, (1, 0), tw.sin(t) % t)
        narrow = tw.load(bytes_, (0,), (67,))
        tw.store(bytes_, (0,), tw.minimum(narrow, 5))
        tw.store(doubles, (0, 0), narrow.astype(tw.float64)[None, :])
        tw.store(streamed, (0,), tw.arange(512, dtype=tw.int32))
        tw.atomic_max(integers, narrow, tw.where(narrow > 0, narrow.astype(tw.int32), 2))

    squares = [np.zeros((4, 4), dtype) for dtype in (np.float16, np.float32, np.float64)]
    return tw.compile(
        kernel, *squares, np.zeros(4, np.int8), *np.zeros((2, 4), np.int32), target="cpu"
    ).source


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("family", ["gcc", "clang"])
def test_it_assembles(name, family, monkeypatch, tmp_path):
    triple = f"{TARGETS[name]}-linux-gnu"
    compiler = [f"{triple}-gcc"] if family == "gcc" else ["clang", f"--target={triple}"]
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    source = every_instruction()
    flags = source.splitlines()[0].split()[2:]
    command = [
        *compiler,
        *flags,
        "-O1",
        "-Werror",
        "-c",
        "-x",
        "c",
        "-",
        "-o",
        tmp_path / "kernel.o",
    ]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_an_unknown_machine_is_refused(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", "z80")
    with pytest.raises(tw.TileValueError, match="z80"):
        every_instruction()


@pytest.mark.parametrize(("name", "flag"), [("avx2-vnni", "avx_vnni"), ("avx512", "avx512f")])
def test_code_that_this_processor_lacks_is_not_run(monkeypatch, name, flag):
    listing = Path("/proc/cpuinfo")
    flags = listing.read_text().split() if listing.exists() else []
    if "sse2" not in flags or flag in flags:
        pytest.skip(f"needs an x86 processor without {flag}")
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    with pytest.raises(tw.TileUnsupportedFeatureError, match=f"'{name}', which this processor"):
        tw.jit(lambda x: x + 1)(np.ones(4))
