"""The core, kernels and exported C are compiled and linked for macOS on Arm. Nothing is run.

Zig's C compiler is clang with Apple's headers, and its linker knows what libSystem defines.
"""

import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import kernels
import ml_dtypes
import numpy as np
import pytest
from exporting import EXAMPLE, STRICT

import tilewright as tw
from tilewright._host import compiling, cpu_compiler, devices

ROOT = Path(__file__).parents[2]
ARM64, PROGRAM, LIBRARY = 0x0100000C, 2, 6

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="all the other tests show this")


# Zig has its own spelling of -march. To save minutes, it does not optimise, and it links libSystem
# without first building a support library of its own.
COMPILER = """#!/bin/bash
export ZIG_GLOBAL_CACHE_DIR={folder} ZIG_LOCAL_CACHE_DIR={folder}
exec {zig} cc -target aarch64-macos "${{@/#-march=armv8.2-a/-mcpu=generic+v8_2a}}" \\
    -isystem {folder} -O0 -g0 -nostdlib -lc -fno-sanitize=all -Werror
"""


@pytest.fixture(scope="module")
def zig(tmp_path_factory):
    import ziglang

    folder, program = tmp_path_factory.mktemp("zig"), Path(ziglang.__file__).with_name("zig")
    (folder / "endian.h").touch()  # which NumPy's headers for Linux include
    script = folder / "cc"
    script.write_text(
        COMPILER.format(folder=shlex.quote(str(folder)), zig=shlex.quote(str(program)))
    )
    script.chmod(0o700)
    return script


def mach_o_kind(path):
    magic, processor, _, kind = struct.unpack("<4I", Path(path).read_bytes()[:16])
    assert (magic, processor) == (0xFEEDFACF, ARM64)
    return kind


def test_the_core(zig, tmp_path):
    """Python's symbols are found at import, so only what is below the binding can be resolved."""
    settings = {"CC": str(zig), "LDSHARED": f"{zig} -shared -undefined dynamic_lookup"}
    build = [sys.executable, "setup.py", "-q", "build_ext", "-b", tmp_path, "-t", tmp_path]
    subprocess.run(build, cwd=ROOT, env=os.environ | settings, check=True)
    assert mach_o_kind(*tmp_path.glob("tilewright/_core*")) == LIBRARY
    objects = [path for path in tmp_path.rglob("*.o") if "binding" not in path.parts]
    subprocess.run([zig, "-shared", *objects, "-o", tmp_path / "core.dylib"], check=True)


@tw.jit
def a_bit_of_everything(x, narrow, counts):
    product = tw.matmul(narrow, narrow.T)
    order = tw.argsort(tw.exp(x.astype(tw.float16)), axis=1)
    np.add.at(counts, order[:, 0], 1)
    return product, np.cumsum(np.sqrt(x.astype(np.float64)), 1), x @ x


def programs(device):
    x, cube = np.ones((64, 64), np.float32), np.ones((1, 64, 64), np.float16)
    calls = [(kernels.attention, *[cube] * 4, 1.0, 64, 32, 32, True)]
    for dtype in np.int8, ml_dtypes.bfloat16:
        calls += [(a_bit_of_everything, x, x.astype(dtype), np.zeros(64, np.int32))]
    for function, *arguments in calls:
        yield compiling.make_program(function, *function._describe(device, *arguments))


@pytest.mark.parametrize(
    ("machine", "instruction"), [("neon-dot", "sdot"), ("neon-i8mm", "bfmmla")]
)
def test_kernels(zig, tmp_path, monkeypatch, machine, instruction):
    device = devices.cpu_device(machine)
    sources = {source for program in programs(device) for source in program.kernel_sources()}
    assert any(instruction in source for source in sources)
    monkeypatch.setattr(sys, "platform", "darwin")
    for source in sources:
        command = cpu_compiler._job_for(source, [str(zig)]).command
        subprocess.run([*command, "-o", tmp_path / "k.so"], input=source, text=True, check=True)
        assert mach_o_kind(tmp_path / "k.so") == LIBRARY


@pytest.mark.parametrize("target", ["cpu:neon-i8mm", "cpu:portable"])
def test_exported_code(zig, tmp_path, target):
    export = [sys.executable, "-m", "tilewright", "export", f"{EXAMPLE}/model.py:classify"]
    subprocess.run([*export, "--target", target, "-o", tmp_path], check=True)
    x = np.ones((64, 64), np.float32)
    examples = x, x.astype(np.int8), np.zeros(64, np.int32)
    tw.export(a_bit_of_everything, *examples, directory=tmp_path, target=target)
    files = [EXAMPLE / "main.c", *tmp_path.glob("*.c"), "-lm", "-ldl", "-pthread"]
    subprocess.run([zig, *STRICT, f"-I{tmp_path}", *files, "-o", tmp_path / "main"], check=True)
    assert mach_o_kind(tmp_path / "main") == PROGRAM
