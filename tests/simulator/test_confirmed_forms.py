"""Every tensor-core or asynchronous form that we emit is one that foreign code has confirmed.

The simulator and the generator could share a misreading of the manual. A form that also appears in
a fixture, where the simulator gets another compiler's answer right, cannot be such a case. The
rest must be listed in the docs.
"""

import itertools
import re
from pathlib import Path

import block_scaling
import kernels
import numpy as np
import pytest
from simulator.foreign.problems import BF16, E4M3, E5M2, F16, FOLDER

import tilewright as tw

FAMILIES = "w?g?mma|ldmatrix|stmatrix|movmatrix|cp|mbarrier|setmaxnreg|tcgen05|mapa|elect|prefetch"
WATCHED = rf"(?:{FAMILIES}|fence\.(?:proxy|mbarrier_init)|barrier\.cluster)\.[\w.:]+"
LEFT_OUT = r"::cta|::cluster|\.tile|\.satfinite|(?<=m64n)\d+|(?<=b\.x)\d+"
DOCS = Path(__file__).parents[2] / "docs" / "simulator.md"


def forms_in(ptx):
    """Widths, saturation and scopes are left out. Each way of passing an operand is a form."""
    forms = set()
    for mnemonic, operands in re.findall(rf"\s({WATCHED})([^;]*);", ptx):
        forms.add(re.sub(LEFT_OUT, "", mnemonic))
        if mnemonic.startswith("tcgen05.mma"):
            forms.add(
                f"{mnemonic}: A in {'tensor' if operands.count('[') == 2 else 'shared'} memory"
            )
        if mnemonic.startswith("wgmma.mma_async"):
            in_registers = operands.count("{") == 2
            forms.add(f"wgmma: A in {'registers' if in_registers else 'shared memory'}")
            if "k16" in mnemonic:
                *_, left, right = operands.replace(",", " ").split()
                forms.add(f"wgmma: transposes A {0 if in_registers else left}, B {right}")
    return forms


@tw.kernel
def product(a, b, c, OPERANDS: tw.Constant[tw.DType], TN: kernels.Int):
    sums = tw.zeros((64, TN), c.dtype)
    for k in range(tw.cdiv(a.shape[1], 32)):
        left, right = tw.load(a, (0, k), (64, 32)), tw.load(b, (k, 0), (32, TN))
        sums = tw.mma(left.astype(OPERANDS), right.astype(OPERANDS), sums)
    tw.store(c, (0, 0), sums)


@tw.kernel
def chained(x, out, OPERANDS: tw.Constant[tw.DType]):
    left, zeros = tw.load(x, (0, 0), (128, 32)).astype(OPERANDS), tw.zeros((128, 32), out.dtype)
    right = tw.load(x, (0, 0), (32, 32)).astype(OPERANDS).transpose()
    tw.store(out, (0, 0), tw.mma(tw.mma(left, right, zeros).astype(OPERANDS), right, zeros))


@tw.kernel(num_ctas=2)
def paired_product(a, b, c):
    sums = tw.zeros((256, 64), c.dtype)
    for k in range(tw.cdiv(a.shape[1], 64)):
        sums = tw.mma(tw.load(a, (0, k), (256, 64)), tw.load(b, (k, 0), (64, 64)), sums)
    tw.store(c, (0, 0), sums)


def block_scaled_code(target):
    for name, blocks in itertools.product(block_scaling.FORMATS, (1, 2)):
        stored, scales, _ = block_scaling.random_operand(name, 256, 256)
        arrays = *(stored, block_scaling.interleaved(scales)) * 2, np.zeros((256, 256), "f4")
        kernel = block_scaling.scaled_matmul.replace_hints(
            num_ctas=blocks, unsigned_scales=blocks == 2
        )
        constants = 128 * blocks, 128, 128, block_scaling.FORMATS[name][2]
        yield tw.compile(kernel, *arrays, *constants, target=target).source


def generated_code(target):
    kinds = [(F16, tw.float16, F16), (F16, tw.float16, "f4"), (BF16, tw.bfloat16, "f4")]
    kinds += [("f4", tw.tfloat32, "f4"), ("f8", tw.float64, "f8")]
    kinds += [("i1", tw.int8, "i4"), ("u1", tw.uint8, "i4")]
    kinds += [(E4M3, tw.float8_e4m3fn, "f4"), (E5M2, tw.float8_e5m2, "f4")]
    for (stored, operands, sums), orders in itertools.product(kinds, ("CC", "CF", "FC", "FF")):
        a, b, c = (
            *(np.zeros((256, 256), stored, order) for order in orders),
            np.zeros((256, 256), sums, orders[0]),
        )
        for width in (8, 32, 256 if target in ("sm_90", "sm_100") and a.itemsize < 8 else 64):
            yield tw.compile(product, a, b, c, operands, width, target=target).source
    for dtype, d in itertools.product((F16, BF16), (32, 64)):
        arrays = [np.zeros((2, 256, d), dtype) for _ in range(4)]
        yield tw.compile(kernels.attention, *arrays, 1.0, d, 64, 64, True, target=target).source
    for stored, operands, sums in kinds[2:4] + kinds[-2:]:
        x = np.zeros((256, 256), stored)
        yield tw.compile(chained, x, np.zeros((256, 256), sums), operands, target=target).source
    x = np.zeros((256, 256), F16)
    paired = kernels.matmul.replace_hints(num_ctas=2)
    for columns in (64, 128):
        yield tw.compile(paired, x, x, x.copy(), 256, columns, 64, target=target).source
    for stored, _, sums in kinds[2:3] + kinds[5:]:
        x, out = np.zeros((256, 256), stored), np.zeros((256, 256), sums)
        yield tw.compile(paired_product, x, x.T, out, target=target).source
    if target in ("sm_100", "sm_120"):
        yield from block_scaled_code(target)
    for skipped in (1, 2, 4):
        a, b, c = (np.zeros((256, 256), F16)[:, skipped:] for _ in range(3))
        yield tw.compile(kernels.matmul, a, b, c, 64, 64, 32, target=target).source


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("sm_75", "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"),
        ("sm_80", "cp.async.cg.shared.global"),
        ("sm_90", "wgmma: A in registers"),
        ("sm_100", "tcgen05.mma.cta_group::1.kind::f8f6f4: A in tensor memory"),
        ("sm_120", "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"),
    ],
)
def test_forms_that_no_fixture_has_are_listed_in_the_docs(target, expected):
    emitted = forms_in("".join(generated_code(target)))
    confirmed = forms_in("".join(path.read_text() for path in FOLDER.glob("*.ptx")))
    section = DOCS.read_text().partition("### Unconfirmed forms")[2].partition("\n#")[0]
    assert expected in emitted
    assert sorted(emitted - confirmed - set(re.findall(r"`([^`]+)`", section))) == []
