"""Every microkernel and its packing: in its portable form, on this processor, and under QEMU.

Integers, and floats that hold small integers, multiply exactly, so these compare for equality."""

import json
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright as tw

SOURCE = Path(__file__).parents[2] / "csrc"
I8, U8 = np.int8, np.uint8

# Rows, columns, depth, and whether the right factor lies along the depth. They reach both
# products of few rows with a partial vector, both ways of packing, partial words and an odd row.
SHAPES = [(7, 6, 131, True), (35, 21, 45, True), (9, 37, 22, False), (33, 21, 10, False)]

CASES = [
    ("avx2", I8, I8, "vpmaddwd"),
    ("avx2-vnni", I8, I8, "vpdpbusd"),
    ("avx512-bf16", I8, I8, "vpdpbusd"),
    ("avx512-bf16", U8, I8, "vpdpbusd"),
    ("avx512-bf16", I8, U8, "vpdpbusd"),
    ("avx512-bf16", U8, U8, "vpdpwssd"),
    ("avx512-bf16", bfloat16, bfloat16, "vdpbf16ps"),
    ("neon-dot", I8, I8, "sdot"),
    ("neon-dot", U8, U8, "udot"),
    ("neon-i8mm", I8, I8, "smmla"),
    ("neon-i8mm", U8, U8, "ummla"),
    ("neon-i8mm", U8, I8, "usmmla"),
    ("neon-i8mm", I8, U8, "usdot"),
    ("neon-i8mm", bfloat16, bfloat16, "bfmmla"),
]
X86_CASES = [case for case in CASES if case[0].startswith("avx")]
ARM_CASES = [case for case in CASES if case[0].startswith("neon")]


def factor(shape, dtype):
    """Bytes cover their whole range, and start with their extremes, where instructions saturate."""
    random = np.random.default_rng(shape)
    if dtype is bfloat16:
        return random.integers(-9, 10, shape).astype(dtype)
    limits = np.iinfo(dtype)
    values = random.integers(limits.min, limits.max + 1, shape).astype(dtype)
    values[0], values[1] = limits.min, limits.max
    return values


def make_problem(left, right):
    """A kernel, its arrays in threes, and what the third of each three should become."""

    @tw.kernel
    def kernel(arrays):
        for case, (m, n, k, is_along_depth) in tw.static_iter(enumerate(SHAPES)):
            a, b, c = arrays[3 * case : 3 * case + 3]
            weights = tw.load(b, (0, 0), (n, k) if is_along_depth else (k, n))
            weights = tw.transpose(weights) if is_along_depth else weights
            sums = tw.mma(tw.load(a, (0, 0), (m, k)), weights, tw.load(c, (0, 0), (m, n)))
            tw.store(c, (0, 0), sums)

    arrays, expected = [], []
    for m, n, k, is_along_depth in SHAPES:
        a, b = factor((m, k), left), factor((n, k), right)
        c = np.arange(m * n, dtype=np.float32 if left is bfloat16 else np.int32).reshape(m, n)
        arrays += [a, b if is_along_depth else b.T.copy(), c]
        expected.append(a.astype(np.int64) @ b.astype(np.int64).T + c)
    return kernel, tuple(arrays), expected


def check_here(left, right):
    kernel, arrays, expected = make_problem(left, right)
    kernel[1](arrays)
    for actual, wanted in zip(arrays[2::3], expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)
    return tw.compile(kernel, arrays, target="cpu").source


@pytest.mark.parametrize(("name", "left", "right", "instruction"), CASES)
def test_portable_forms(monkeypatch, name, left, right, instruction):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", f"portable-{name}")
    assert instruction in check_here(left, right)


@pytest.mark.parametrize(
    ("left", "right"), [(I8, I8), (U8, I8), (I8, U8), (U8, U8), (bfloat16,) * 2]
)
def test_this_processor(left, right):
    check_here(left, right)


@pytest.mark.parametrize(("name", "left", "right", "instruction"), X86_CASES)
def test_each_x86_instruction_that_this_processor_has(monkeypatch, name, left, right, instruction):
    listing = Path("/proc/cpuinfo")
    flag = {"avx2": "avx2", "avx2-vnni": "avx_vnni", "avx512-bf16": "avx512_bf16"}[name]
    if not listing.exists() or flag not in listing.read_text().split():
        pytest.skip(f"needs {flag}")
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    assert f"{instruction} %" in check_here(left, right)


def build(source, triple, *arguments):
    if not shutil.which(f"{triple}-gcc"):
        pytest.skip(f"needs {triple}-gcc")
    flags = source.splitlines()[0].split()[2:]
    command = [f"{triple}-gcc", *flags, "-O1", "-x", "c", "-", "-x", "none", *arguments]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.mark.parametrize(("name", "left", "right", "instruction"), X86_CASES[:3] + X86_CASES[-1:])
def test_x86_instructions_assemble(monkeypatch, tmp_path, name, left, right, instruction):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    kernel, arrays, _ = make_problem(left, right)
    source = tw.compile(kernel, arrays, target="cpu").source
    assert f"{instruction} %" in source
    build(source, "x86_64-linux-gnu", "-c", "-o", tmp_path / "kernel.o")


def build_support(folder, triple):
    source = '//\n#include "codegen/cpu/support.c"\n'
    build(source, triple, "-O0", f"-I{SOURCE}", "-c", "-o", folder / "support.o")
    return folder / "support.o"


@pytest.fixture(scope="module")
def arm_support(tmp_path_factory):
    if platform.system() != "Linux" or not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    return build_support(tmp_path_factory.mktemp("arm"), "aarch64-linux-gnu")


@pytest.fixture(scope="module")
def x86_support(tmp_path_factory):
    if platform.system() != "Linux" or "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX-512 VNNI")
    return build_support(tmp_path_factory.mktemp("x86"), "x86_64-linux-gnu")


def main_function(arrays):
    """Runs one block on copies of the arrays, and writes them all out again."""
    lines = ["extern const Support cpu_support; long write(int, const void *, unsigned long);"]
    lines += ["static _Alignas(64) u8 scratch[1 << 20];"]
    slots, writes = [], []
    for at, array in enumerate(arrays):
        lines += [f"static _Alignas(64) u8 array{at}[] = {{{str(list(array.tobytes()))[1:-1]}}};"]
        slots += [f"(u64)array{at}", *map(str, (*array.shape, array.shape[1], 1))]
        writes += [f"write(1, array{at}, sizeof array{at});"]
    call = f"(u64[]){{{', '.join(slots)}}}, (i32[]){{1, 1, 1}}, 0, 1, scratch, &cpu_support"
    return "\n".join([*lines, f"int main(void) {{ tilewright_entry({call});", *writes, "}"])


def check_program(source, arrays, expected, triple, support, *emulator):
    program = support.with_name("program")
    # The support routines that this kernel never calls are left unlinked.
    linking = ["-static", "-Wl,--unresolved-symbols=ignore-all", "-o", program]
    build(source + main_function(arrays), triple, support, *linking)
    output = subprocess.check_output([*emulator, program])
    ends = np.cumsum([array.nbytes for array in arrays])
    for c, end, wanted in zip(arrays[2::3], ends[2::3], expected, strict=True):
        actual = np.frombuffer(output[end - c.nbytes : end], c.dtype).reshape(c.shape)
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(("name", "left", "right", "instruction"), ARM_CASES)
def test_arm_under_qemu(monkeypatch, arm_support, name, left, right, instruction):
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    kernel, arrays, expected = make_problem(left, right)
    source = tw.compile(kernel, arrays, target="cpu").source
    assert f"{instruction} %" in source
    check_program(
        source, arrays, expected, "aarch64-linux-gnu", arm_support, "qemu-aarch64", "-cpu", "max"
    )


# As Intel defines it, but for subnormals: the odd elements' product is added, then the even ones'.
# It works below the red zone, and puts back the register that it borrows.
BFLOAT_DOT_MACRO = r"""
.macro bfloat_dot right, left, sums
    lea -320(%rsp), %rsp
    vmovups \left, (%rsp); vmovups \right, 64(%rsp)
    .irp shift, 16, 0
        vpsrld $\shift, (%rsp), \left; vpslld $16, \left, \left; vmovups \left, 128(%rsp)
        vpsrld $\shift, 64(%rsp), \left; vpslld $16, \left, \left
        vfmadd231ps 128(%rsp), \left, \sums
    .endr
    vmovups (%rsp), \left
    lea 320(%rsp), %rsp
.endm
"""


@pytest.mark.parametrize(("name", "left", "right", "instruction"), [X86_CASES[1], X86_CASES[-1]])
def test_newer_x86_code_with_stand_ins(monkeypatch, x86_support, name, left, right, instruction):
    """QEMU has neither. AVX-VNNI's instructions are AVX-512's in another encoding."""
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", name)
    kernel, arrays, expected = make_problem(left, right)
    flags, _, code = tw.compile(kernel, arrays, target="cpu").source.partition("\n")
    changed = code.replace("%{vex%} ", "").replace('"vdpbf16ps ', '"bfloat_dot ')
    assert changed != code and instruction in code
    source = f"{flags}\n__asm__({json.dumps(BFLOAT_DOT_MACRO)});\n{changed}"
    check_program(source, arrays, expected, "x86_64-linux-gnu", x86_support)
