"""Single instructions against exact arithmetic, NumPy, and the PTX manual's corner cases."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from simulator.snippets import evaluate, run

FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
MODES = ["rn", "rz", "rm", "rp"]
NAN, INF = math.nan, math.inf


def rounded(exact, dtype, mode):
    """The definition of rounding, on fractions."""
    facts = ml_dtypes.finfo(dtype)
    if not exact:
        return 0.0
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, facts.minexp) - facts.nmant)
    rounder = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode]
    result = rounder(exact / unit) * unit
    if abs(result) <= Fraction(float(facts.max)):
        return float(result)
    overflows = mode in ("rn", "rp" if exact > 0 else "rm")
    return (INF if overflows else float(facts.max)) * (1 if exact > 0 else -1)


def samples(dtype, seed):
    """Finite and not zero: half of them from the whole range, and half near one."""
    generator = np.random.default_rng(seed)
    anywhere = generator.integers(0, 256, 256 * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    values = np.concatenate([anywhere, generator.standard_normal(256).astype(dtype)])
    with np.errstate(invalid="ignore"):
        values[~np.isfinite(values) | (values == 0)] = 1
    return values


def exactly(column):
    return list(map(Fraction, column.tolist()))


OPERATIONS = {"add": operator.add, "mul": operator.mul, "fma": lambda a, b, c: a * b + c}
ROUNDED = [(name, "rn", kind) for name in OPERATIONS for kind in ("f16", "bf16")]
OPERATIONS |= {"sub": operator.sub, "div": operator.truediv}
ROUNDED += [(name, mode, kind) for name in OPERATIONS for mode in MODES for kind in ("f32", "f64")]


@pytest.mark.parametrize(("name", "mode", "kind"), ROUNDED)
def test_arithmetic_rounds_once(name, mode, kind):
    columns = [samples(FLOATS[kind], seed) for seed in range(3 if name == "fma" else 2)]
    exact = map(OPERATIONS[name], *map(exactly, columns))
    out = evaluate(f"{name}.{mode}.{kind}", FLOATS[kind], *columns)
    assert out.tolist() == [rounded(value, FLOATS[kind], mode) for value in exact]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("to", "source"),
    [
        ("f16", "f32"),
        ("bf16", "f32"),
        ("f16", "f64"),
        ("f32", "f64"),
        ("f32", "s64"),
        ("f64", "s64"),
        ("f64", "u64"),
        ("f16", "s32"),
    ],
)
def test_conversions_round_once(mode, to, source):
    if source in FLOATS:
        x = samples(FLOATS[source], 0)
    else:
        x = samples(np.float64, 0).view(np.int64) >> np.arange(512) % 64
        x = np.append(x, 2**62 + 2**38 + 1).astype({"s64": "i8", "u64": "u8", "s32": "i4"}[source])
    out = evaluate(f"cvt.{mode}.{to}.{source}", FLOATS[to], x)
    assert out.tolist() == [rounded(value, FLOATS[to], mode) for value in exactly(x)]


def test_every_half_widens_exactly():
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(evaluate("cvt.f32.f16", np.float32, x), x.astype(np.float32))


@pytest.mark.parametrize(
    ("name", "dtype"), [("e4m3", ml_dtypes.float8_e4m3fn), ("e5m2", ml_dtypes.float8_e5m2)]
)
def test_eight_bit_floats(name, dtype):
    codes = np.arange(256, dtype=np.uint8)
    widened = evaluate(f"cvt.rn.f16x2.{name}x2", np.uint32, codes.view(np.uint16)).view(np.float16)
    np.testing.assert_array_equal(widened, codes.view(dtype).astype(np.float16))
    x, largest = samples(np.float16, 0).astype(np.float32), float(ml_dtypes.finfo(dtype).max)
    pairs = evaluate(f"cvt.rn.satfinite.{name}x2.f32", np.uint16, x[1::2], x[::2])
    assert pairs.tobytes() == x.clip(-largest, largest).astype(dtype).tobytes()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("ex2", np.exp2),
        ("lg2", np.log2),
        ("sin", np.sin),
        ("cos", np.cos),
        ("tanh", np.tanh),
        ("sqrt", np.sqrt),
        ("rcp", np.reciprocal),
        ("rsqrt", lambda x: x**-0.5),
    ],
)
def test_approximations_are_within_one_unit_but_not_exact(name, function):
    x = np.linspace(0.01, 3, 500, dtype=np.float32)
    out, exact = evaluate(f"{name}.approx.f32", np.float32, x), function(x.astype(np.float64))
    np.testing.assert_allclose(out, exact, 2.0**-23)
    assert (out != exact.astype(np.float32)).any()


f16, f32, f64, i16, i32, i64, u32 = (
    np.float16,
    np.float32,
    np.float64,
    np.int16,
    np.int32,
    np.int64,
    np.uint32,
)
LEAST = -(2**31)

CORNERS = [
    ("fma.rn.f32", f32(2**24 + 2**13 + 2), f32(4097), f32(4097), f32(2.0**-60)),
    ("add.ftz.f32", f32(0), f32(1e-39), f32(1e-39)),
    ("mul.ftz.f32", f32(-0.0), f32(-1e-20), f32(1e-20)),
    ("add.sat.f32", f32(0), f32(NAN), f32(1)),
    ("add.f32", u32(0x7FFFFFFF), f32(INF), f32(-INF)),
    ("add.rm.f32", f32(-0.0), f32(1), f32(-1)),
    ("min.f32", f32(-0.0), f32(0), f32(-0.0)),
    ("max.f32", f32(0), f32(-0.0), f32(0)),
    ("max.f32", f32(-3), f32(NAN), f32(-3)),
    ("min.f64", f64(3), f64(3), f64(NAN)),
    ("max.NaN.f16", i16(0x7FFF), f16(1), f16(NAN)),
    ("copysign.f32", f32(-2), f32(-1), f32(2)),
    ("div.approx.f32", f32(0), f32(1e38), f32(2e38)),
    ("ex2.approx.ftz.f32", f32(0), f32(-130)),
    ("ex2.approx.f32", f32(INF), f32(128)),
    ("cvt.rzi.s32.f32", i32(2**31 - 1), f32(3e9)),
    ("cvt.rzi.u32.f32", u32(0), f32(-5)),
    ("cvt.rzi.s32.f32", i32(0), f32(NAN)),
    ("cvt.rzi.s32.f64", i32(LEAST), f64(NAN)),
    ("cvt.rzi.s64.f32", i64(-(2**63)), f32(NAN)),
    ("cvt.rni.s32.f32", i32(2), f32(2.5)),
    ("cvt.rmi.f32.f32", f32(-3), f32(-2.5)),
    ("cvt.rna.tf32.f32", f32(1 + 2**-10), f32(1 + 2**-11)),
    ("cvt.rn.relu.f16.f32", f16(0), f32(-1)),
    ("cvt.rn.satfinite.f16.f32", f16(65504), f32(INF)),
    ("cvt.sat.s8.s32", i16(-128), i32(-999)),
    ("cvt.s32.s8", i32(-1), i32(0x1FF)),
    ("cvt.u64.s32", i64(-1), i32(-1)),
    ("add.sat.s32", i32(LEAST), i32(LEAST), i32(-1)),
    ("div.s32", i32(LEAST), i32(LEAST), i32(-1)),
    ("div.s64", i64(-(2**63)), i64(-(2**63)), i64(-1)),
    ("rem.s32", i32(-1), i32(-7), i32(2)),
    ("mul.hi.u32", u32(2**32 - 2), i32(-1), i32(-1)),
    ("mad.wide.s16", i32(-899_999), i16(-30000), i16(30), i32(1)),
    ("min.u32", u32(1), i32(-1), i32(1)),
    ("shl.b32", i32(0), i32(1), i32(64)),
    ("shr.s16", i16(-1), i16(-8), i32(99)),
    ("shr.u64", i64(0), i64(-1), i32(64)),
    ("bfe.s32", i32(-2), i32(0xE0), i32(4), i32(4)),
    ("bfe.s32", i32(-1), i32(LEAST), i32(40), i32(4)),
    ("bfe.u32", i32(3), i32(-1), i32(30), i32(8)),
    ("bfi.b32", i32(0x1F34), i32(-1), i32(0x1234), i32(8), i32(4)),
    ("bmsk.clamp.b32", u32(0xFFFFFFF0), i32(4), i32(99)),
    ("set.eq.f16.f16", f16(1), f16(0), f16(-0.0)),
    ("bfind.s32", i32(-1), i32(-1)),
    ("prmt.b32", u32(0x00FF_0580), i32(0x0180), i32(0x0500), i32(0x9850)),
    ("shf.r.clamp.b32", i32(7), i32(1), i32(7), i32(40)),
    ("set.ltu.u32.f32", i32(-1), f32(NAN), f32(0)),
    ("set.ne.u32.f32", i32(0), f32(NAN), f32(0)),
]


@pytest.mark.parametrize("case", CORNERS, ids=lambda case: case[0])
def test_a_corner(case):
    mnemonic, expected, *operands = case
    out = evaluate(mnemonic, expected.dtype, *(np.array([operand]) for operand in operands))
    assert out.tobytes() == expected.tobytes(), out


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)])
@pytest.mark.parametrize(("name", "is_negative"), [("min", True), ("max", False)])
def test_an_atomic_extreme_takes_negative_zero_as_the_lesser(zeros, name, is_negative):
    out = np.array(zeros, f16)
    body = f"""
        ld.global.v2.b16 {{%h0, %h1}}, [%argument0];
        red.global.{name}.noftz.v2.f16 [%argument0], {{%h1, %h0}};
    """
    run(body, out, threads=1)
    assert np.signbit(out).tolist() == [is_negative] * 2
