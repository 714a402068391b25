"""`tw.sim.launch`: its arguments, the GPU's limits, the counters, and PTX that is refused."""

import random
import re
import threading

import kernels
import numpy as np
import pytest
from simulator.foreign import problems
from simulator.snippets import faults, module, run, words

import tilewright as tw

INCREMENT = """
    mad.wide.u32 %d0, thread, 4, %argument0;
    ld.b32 %r0, [%d0]; add.u32 %r0, %r0, 1; st.b32 [%d0], %r0;
"""


@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
def test_a_view_is_copied_there_and_back(dtype):
    whole = np.arange(64, dtype=dtype)
    run(INCREMENT, whole[::-2])
    assert whole.tolist() == [value + value % 2 for value in range(64)]


def test_an_array_passed_twice_is_one_allocation():
    out = words()[::2]
    run(INCREMENT + INCREMENT.replace("argument0", "argument1"), out, out)
    assert (out == 2).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"args": ()}, TypeError, "takes 1 arguments, not 0"),
        ({"args": (1,)}, TypeError, "argument 0 must be a NumPy"),
        ({"args": (np.int32(1),)}, TypeError, "passes 4 bytes, but parameter `given0` takes 8"),
        ({"args": words()}, TypeError, "tuple or a list"),
        ({"ptx": b""}, TypeError, "must be text"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "1 to 3 axes"),
        ({"grid": 1.5}, TypeError, "integers"),
        ({"shared_bytes": -1}, ValueError, "shared_bytes"),
        ({"grid": (1, 65536)}, tw.sim.SimulationError, "65536 along y"),
        ({"block": 0}, tw.sim.SimulationError, "from 1 to 1024"),
        ({"block": (32, 33)}, tw.sim.SimulationError, "1056 threads"),
    ],
)
def test_a_bad_launch(changes, error, message):
    good = {"ptx": module("", [None]), "grid": 1, "block": 32, "args": (words(),)}
    with pytest.raises(error, match=message):
        tw.sim.launch(**good | changes)


@pytest.mark.parametrize(("target", "kib"), [("sm_75", 64), ("sm_80", 163), ("sm_90", 227)])
def test_the_limit_on_shared_memory(target, kib):
    with tw.backend("sim", target=target):
        run("", shared_bytes=kib * 1024, target=target)
        with faults(f"limit is {kib * 1024}"):
            run("", shared_bytes=kib * 1024 + 1, target=target)


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "message"),
    [
        ((4, 6), (4, 4), 0, "strides must be multiples of 16"),
        ((4, 8), (4, 2), 0, "multiple of 16 bytes, not 8"),
        ((4, 8), (257, 4), 0, "from 1 to 256"),
        ((4, 8), (4, 32), 64, "no more bytes than its swizzle"),
        ((0, 8), (4, 4), 0, "extents must be from 1"),
        ((4,) * 6, (4,) * 6, 0, "rank must be from 1 to 5"),
        ((4, 8), (4, 4), 16, "swizzle must be"),
        ((4, 8), (4,), 0, "1 axes"),
    ],
)
def test_the_limits_on_tensor_maps(shape, box, swizzle, message):
    with pytest.raises(tw.TileError, match=message):
        run("", tw.sim.TensorMap(np.zeros(shape, np.float32), box, swizzle))


@pytest.mark.parametrize(
    ("body", "options", "message"),
    [
        ("frobnicate.b32 %r0;", {}, r"line \d+: `frobnicate.b32` is not an instruction"),
        ("add.quickly.s32 %r0, 1, 1;", {}, "not an instruction"),
        ("cvt.f16.f32 %h0, %r0;", {}, "not an instruction"),
        ("add.s32 %d0, 1, 1;", {}, "`%d0` is a .b64 register"),
        ("add.s32 %r32, 1, 1;", {}, "not a declared register"),
        ("add.f32 %r0, 1, 1;", {}, "literal cannot be a .f32"),
        ("add.s32 %r0, 1;", {}, "expected `,`"),
        ("bra nowhere;", {}, "expected a label"),
        ("ld.v4.b64 {%d0, %d1, %d2, %d3}, [%d4];", {}, "more than 16 bytes"),
        ("ld.shared.L2::128B.b32 %r0, [shared];", {}, "not an instruction"),
        ("mbarrier.arrive.release.b64 _, [%d0];", {}, "not an instruction"),
        ("cp.async.wait_all;", {"target": "sm_75"}, "needs .target sm_80"),
        ("wgmma.fence.sync.aligned;", {"target": "sm_90"}, "needs .target sm_90a"),
        ("elect.sync _|%p0, -1;", {"target": "sm_90", "version": "7.8"}, "needs .version 8.0"),
        ("", {"target": "sm_80", "version": "6.5"}, "needs .version 7.0"),
        ("", {"target": "sm_100"}, "cannot run on the simulated h100"),
        ("", {"bounds": ".reqntid 64"}, r"requires a block of \(64, 1, 1\)"),
        ("", {"bounds": ".maxntid 16"}, "limit is 16"),
        (".shared .b8 large[49153];", {}, "static shared memory"),
        ("{" * 100, {}, "nest"),
    ],
)
def test_ptx_that_is_refused(body, options, message):
    with faults(message):
        run(body, **options)


def test_vast_launch_bounds_are_no_crash():
    run("", bounds=".maxntid 1024, 1024, 1024 .minnctapersm 4")


def test_the_limit_on_the_length_of_ptx():
    with faults("longer than 64 MiB"):
        run(" " * 2**26)


def test_spellings_from_cudas_headers():
    out = words(1)
    run("{.reg.b32 size; mov.u32 size, WARP_SZ; /* ; */ st.b32 [%argument0], size;}", out)
    assert out == 32


def test_damaged_ptx_is_an_error_and_never_a_crash():
    generator, refused = random.Random(0), 0
    pieces = re.findall(r"\w+|\W", problems.load("box_2d_added_sm90").ptx)
    for _ in range(500):
        damaged = pieces.copy()
        damaged[generator.randrange(len(pieces))] = generator.choice([*pieces, "9" * 30, '"', "/*"])
        ptx = "".join(damaged)
        try:
            problems.run("box_2d_added_sm90", lambda _, ptx=ptx: ptx)
        except (tw.TileError, AssertionError) as error:
            refused += isinstance(error, tw.TileError)
    assert refused > 250


@pytest.mark.parametrize(
    ("width", "stride", "conflicts"),
    [
        (1, 1, 0),
        (4, 0, 0),
        (4, 4, 0),
        (4, 8, 1),
        (4, 128, 31),
        (2, 64, 15),
        (8, 8, 0),
        (8, 16, 2),
        (16, 16, 0),
        (16, 32, 4),
        (16, 128, 28),
    ],
)
def test_bank_conflicts(width, stride, conflicts):
    store = "v2.b64 [%r0], {0, 0}" if width == 16 else f"b{8 * width} [%r0], 0"
    counters = run(f"mad.lo.u32 %r0, thread, {stride}, shared; st.shared.{store};")
    assert counters.bank_conflicts == conflicts


@pytest.mark.parametrize(
    ("start", "stride", "sectors"), [(0, 0, 1), (0, 4, 4), (4, 4, 5), (0, 32, 32), (124, -4, 4)]
)
def test_sectors(start, stride, sectors):
    body = f"mad.wide.s32 %d0, thread, {stride}, %argument0; ld.global.b32 %r0, [%d0 + {start}];"
    assert run(body, words(256)).global_sectors == sectors


def test_instructions_count_once_for_each_warp_that_issues_them():
    body = """
        setp.lt.u32 %p0, thread, 7; @%p0 bra few;
        not.b32 %r0, 0; bra end;
        few: neg.s32 %r0, 1;
        end: not.b32 %r0, 1;
    """
    both_ways, one_way = 6, 5
    assert (
        run(body, threads=64).instructions - run("", threads=64).instructions == both_ways + one_way
    )


def test_atomics_hold_between_launches_on_two_threads():
    @tw.kernel
    def count(total):
        tw.atomic_add(total, tw.zeros((128,), tw.int32), 1)

    with tw.backend("sim"):
        total = tw.to_device(words(1))
    threads = [threading.Thread(target=count[2000], args=(total,)) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.numpy() == 2 * 2000 * 128


def test_profiles_nest_and_belong_to_their_thread():
    with tw.backend("sim"), tw.sim.profile() as outer:
        x, out = (tw.to_device(np.ones(1024, np.float32)) for _ in range(2))
        kernels.add[1](x, x, out, 1024)
        with tw.sim.profile() as inner:
            other = threading.Thread(target=run, args=(INCREMENT, words()))
            other.start()
            other.join()
            run(INCREMENT, words())
    assert (inner.global_sectors, outer.global_sectors) == (8, 8 + 3 * 4096 // 32)
