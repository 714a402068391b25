"""Bounds, alignment and races in small hand-written kernels, each beside its correct twin."""

import contextlib

import numpy as np
import pytest
from simulator.snippets import faults, run, words

import tilewright as tw
from tilewright import _frontend

OWN_WORD = "mad.lo.u32 %r0, thread, 4, shared;"
OWN_ELEMENT = "mad.wide.u32 %d0, thread, 4, %argument0;"
PLACES = {
    "shared": (OWN_WORD + "xor.b32 %r1, %r0, {};", "[%r0]", "[%r1]"),
    "global": (OWN_ELEMENT + "xor.b64 %d1, %d0, {};", "[%d0]", "[%d1]"),
}


@pytest.mark.parametrize(
    ("access", "message"),
    [
        (
            "ld.global.b32 %r0, [%argument0 + 256];",
            "4 bytes at offset 256 of a global array of 256",
        ),
        ("st.global.b8 [%argument0 + -1], 1;", "bounds: 1 bytes at offset -1"),
        ("red.global.add.u32 [%argument0 + 256], 1;", "bounds"),
        ("cp.async.ca.shared.global [shared], [%argument0 + 256], 4;", "bounds"),
        ("ld.global.b32 %r0, [%d5];", "misaligned|in no array"),
        ("mov.b64 %d0, 0; ld.b32 %r0, [%d0];", "0x0 is in no array"),
        ("st.shared.b32 [shared + 4096], 1;", "offset 4096 of 4096 bytes of shared"),
        ("st.shared.b32 [shared + -4], 1;", "offset -4 of 4096 bytes of shared"),
        (".local .b32 own[2]; st.local.b32 [own + 8], 1;", "of 8 bytes of local"),
        ("ld.param.b32 %r0, [given0 + 8];", "of 8 bytes of parameter"),
        ("ld.global.v2.b32 {%r0, %r1}, [%argument0 + 4];", "misaligned.* multiple of 8"),
        ("st.shared.b16 [shared + 1], 1;", "misaligned"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [shared + 8];", "misaligned"),
        ("ld.shared.b32 %r0, [shared];", "unwritten"),
        ("st.shared.b16 [shared], 1; bar.sync 0; ld.shared.b32 %r0, [shared];", "unwritten.* 2"),
        ("st.global.b32 [%argument0], 1; ld.global.nc.b32 %r0, [%argument0];", "read-only load"),
    ],
)
def test_a_bad_access(access, message):
    with faults(message):
        run(access, words())


def test_shared_memory_does_not_pass_from_block_to_block():
    with faults(r"unwritten(.|\n)*block 1"):
        run(
            "setp.eq.u32 %p0, block, 0; @%p0 st.shared.b32 [shared], 1;"
            "bar.sync 0; ld.shared.b32 %r0, [shared];",
            blocks=2,
        )


@pytest.mark.parametrize("space", PLACES)
@pytest.mark.parametrize(("distance", "barrier"), [(128, "bar.sync 0;"), (4, "bar.warp.sync -1;")])
@pytest.mark.parametrize("second", ["ld.{}.b32 %r2, {};", "st.{}.b32 {}, -1;"])
def test_a_write_needs_a_barrier_before_another_thread_comes(space, distance, barrier, second):
    setup, own, other = PLACES[space]
    start = setup.format(distance) + f"st.{space}.b32 {own}, thread;"
    run(start + barrier + second.format(space, other), words(), threads=64)
    with faults("race|unwritten"):
        run(start + second.format(space, other), words(), threads=64)


@pytest.mark.parametrize("space", PLACES)
@pytest.mark.parametrize("writer", [0, 32])
def test_a_read_needs_a_barrier_before_another_warp_writes(space, writer):
    setup, own, other = PLACES[space]
    start = setup.format(128) + f"st.{space}.b32 {own}, 1; bar.sync 0; ld.{space}.b32 %r2, {other};"
    end = f"setp.eq.u32 %p0, thread, {writer}; @%p0 st.{space}.b32 {own}, 2;"
    run(start + "bar.sync 0;" + end, words(), threads=64)
    with faults("race"):
        run(start + end, words(), threads=64)


def test_a_named_barrier_orders_only_the_warps_at_it():
    body = """
        shr.u32 %r0, thread, 5;
        setp.eq.u32 %p0, %r0, 0; setp.eq.u32 %p1, %r0, 1; setp.eq.u32 %p2, %r0, {};
        @first st.shared.b32 [shared], 7;
        @%p0 bar.arrive 1, 64;
        @%p1 bar.sync 1, 64;
        @%p2 ld.shared.b32 %r1, [shared];
    """
    run(body.format(1), threads=96)
    with faults("race on shared memory: this reads byte 0, which thread 0's"):
        run(body.format(2), threads=96)


@pytest.mark.parametrize("place", ["shared.b32 {}[shared]", "global.b32 {}[%argument0]"])
def test_all_threads_may_write_one_value_and_read_it(place):
    run(f"st.{place.format('')}, 7; ld.{place.format('%r0, ')};", words(), threads=96, blocks=2)


def test_neighbouring_bytes_are_no_race():
    out = np.zeros(66, np.uint8)
    body = """
        add.u32 %r0, shared, thread; st.shared.b8 [%r0], thread; ld.shared.u8 %r1, [%r0];
        mad.lo.u32 %r2, thread, 2, block; mad.wide.u32 %d0, %r2, 1, %argument0;
        st.global.b8 [%d0], %r1;
    """
    run(body, out, threads=33, blocks=2)
    assert out.tolist() == np.arange(33).repeat(2).tolist()


@pytest.mark.parametrize(
    "writes",
    [
        "st.global.b32 [%argument0], block;",
        "@%p0 st.v4.b32 [%argument0], {1, 1, 1, 1}; @!%p0 st.b8 [%argument0 + 13], 9;",
        "@%p0 st.global.b32 [%argument0], 5; @!%p0 red.global.add.u32 [%argument0], 1;",
    ],
)
def test_blocks_that_write_different_values_race(writes):
    with faults("race between blocks.* block 0 wrote"):
        run("setp.eq.u32 %p0, block, 0;" + writes, words(), blocks=2, threads=1)


@pytest.mark.parametrize(
    ("release", "acquire", "is_ordered"),
    [
        ("st.release.gpu", "ld.acquire.gpu", True),
        ("fence.acq_rel.gpu; st.relaxed.gpu", "ld.acquire.gpu", True),
        ("st.relaxed.gpu", "ld.acquire.gpu", False),
        ("st.release.gpu", "ld.relaxed.gpu", False),
        ("st.release.cta", "ld.acquire.gpu", False),
        ("st.release.gpu", "ld.acquire.cta", False),
    ],
)
def test_order_passes_along_a_chain_of_blocks_that_runs_backwards(release, acquire, is_ordered):
    """The last block writes, each hands on to the one before, and the first overwrites."""
    body = f"""
        mad.wide.u32 %d0, block, 4, %argument0;
        setp.eq.u32 %p0, block, 9; setp.eq.u32 %p1, block, 0;
        @%p0 bra ready;
        wait: {acquire}.global.b32 %r0, [%d0 + 4]; setp.eq.u32 %p2, %r0, 0; @%p2 bra wait;
        ready: or.pred %p3, %p0, %p1; @%p3 st.global.b32 [%argument1], block;
        {release}.global.b32 [%d0], 1;
    """
    out = words(1) - 1
    if is_ordered:
        run(body, words(), out, blocks=10, threads=1)
        assert out == 0
    else:
        with faults("race between blocks"):
            run(body, words(), out, blocks=10, threads=1)


def test_a_fence_acquires_only_within_its_scope():
    body = """
        atom.relaxed.gpu.global.add.u32 %r0, [%argument0], 0;
        fence.acq_rel.{};
        st.global.b32 [%argument1], block;
        red.release.gpu.global.add.u32 [%argument0], 1;
    """
    run(body.format("gpu"), words(), words() - 1, blocks=2, threads=1)
    with faults("race between blocks"):
        run(body.format("cta"), words(), words() - 1, blocks=2, threads=1)


def test_a_write_after_the_release_is_not_covered_by_it():
    body = (
        "atom.acq_rel.gpu.global.add.u32 %r0, [%argument0], 1; st.global.b32 [%argument1], block;"
    )
    with faults("race between blocks"):
        run(body, words(), words(), blocks=2, threads=1)


def test_unwritten_registers_and_local_memory_are_poison():
    out = np.zeros(2, np.float32)
    run(".local .b32 own; ld.local.b32 %r1, [own]; st.global.v2.b32 [%argument0], {%r0, %r1};", out)
    assert np.isnan(out).all()


@pytest.mark.parametrize("step", [1, -1])
def test_the_gap_between_the_rows_of_a_view_is_out_of_bounds(step, monkeypatch):
    """No kernel can reach the gap, so the compiler is told that the rows are as long as `out`."""

    def mistranslate(function, parameters, translate=_frontend.translate):
        x, out, column = parameters.arguments
        wider = x._replace(extents=(x.extents[0], out.extents[0]))
        return translate(function, parameters._replace(arguments=(wider, out, column)))

    monkeypatch.setattr(_frontend, "translate", mistranslate)

    @tw.kernel
    def pick(x, out, column):
        tw.scatter(out, 0, tw.gather(x, (1, column)))

    view, out = np.arange(32, dtype=np.int32).reshape(4, 8)[::step, :5], words(8)
    with tw.backend("sim"):
        pick[1](view, out, 4)
        assert out[0] == view[1, 4]
        with faults("between the elements of a strided array"):
            pick[1](view, out, 5)


def test_a_fault_quotes_the_users_line_and_leaves_the_arrays_alone():
    @tw.kernel
    def clobber(out):
        tw.store(out, (0,), tw.full((4,), tw.bid(0) + 1, tw.int32))

    out = words(4)
    with tw.backend("sim"), faults(r"test_memory_checks\.py\", line \d+\n +tw\.store\(out"):
        clobber[2](out)
    assert not out.any()


@tw.kernel
def smooth(x, out, SHIFT: tw.Constant[int], TILE: tw.Constant[int]):
    i = tw.bid(0)
    tw.store(out, (i,), tw.load(x, (i,), (TILE,)) + tw.load(x, (i + SHIFT,), (TILE,)) + 1)


@pytest.mark.parametrize(("blocks", "tile"), [(2, 8), (300, 512)])
@pytest.mark.parametrize("shift", [-1, 1])
def test_a_block_may_not_read_what_another_writes_whichever_runs_first(blocks, tile, shift):
    x = np.ones(blocks * tile, np.float32)
    with tw.backend("sim"):
        smooth[blocks](x, x.copy(), shift, tile)
        smooth[blocks](x, x, 0, tile)
        with pytest.raises(
            tw.sim.SimulationError, match=r"race between blocks(.|\n)*tw\.(load|store)"
        ):
            smooth[blocks](x, x, shift, tile)


@pytest.mark.parametrize("before", [0.0, 7.0], ids=["zeros over zeros", "zeros over others"])
@pytest.mark.parametrize("order", [tw.MemoryOrder.RELAXED, tw.MemoryOrder.ACQ_REL])
def test_a_block_may_not_clear_what_others_add_to(before, order):
    @tw.kernel
    def total(out, old):
        if tw.bid(0) == 0:
            tw.store(out, (1,), tw.zeros((16,), tw.float32))
        positions = tw.arange(32, dtype=tw.int32)
        tw.store(old, (tw.bid(0),), tw.atomic_add(out, positions, 1.0, memory_order=order))

    out, old = np.full(32, before, np.float32), np.zeros(64, np.float32)
    with tw.backend("sim"):
        total[1](out.copy(), old)
        with faults("race between blocks.* block 0 wrote"):
            total[2](out, old)


def test_atomics_of_block_scope_race_with_those_of_other_blocks():
    @tw.kernel
    def count(out, step):
        tw.atomic_add(out, tw.bid(0) * step, 1, memory_scope=tw.MemoryScope.BLOCK)

    with tw.backend("sim"):
        count[2](words(), 1)
        with faults("race between blocks.*scope"):
            count[2](words(), 0)


@pytest.mark.parametrize("scopes", [("cta", "gpu"), ("gpu", "cta")])
def test_the_scopes_of_both_atomics_must_hold_both_blocks(scopes):
    body = """
        setp.eq.u32 %p0, block, 0;
        @%p0 red.{}.global.add.u32 [%argument0], 1;
        @!%p0 red.{}.global.add.u32 [%argument0], 1;
    """
    run(body.format("gpu", "sys"), words(), blocks=2)
    with faults("race between blocks.*scope"):
        run(body.format(*scopes), words(), blocks=2)


@pytest.mark.parametrize(
    ("space", "place", "plain"),
    [
        ("shared", "[shared]", "st.shared.b32 [shared], 5;"),
        ("global", "[%argument0]", "st.global.b32 [%argument0], 5;"),
        ("global", "[%argument0]", "ld.global.b32 %r0, [%argument0];"),
    ],
)
def test_a_threads_own_atomics_do_not_hide_its_plain_access(space, place, plain):
    add = f"red.{space}.add.u32 {place}, 1;"
    others = f"setp.ge.u32 %p0, thread, 32; @%p0 {add}"
    start = f"@first {plain} @first {add} @first {add}"
    run(start + "bar.sync 0;" + others, words(), threads=64)
    with faults(f"race on {space} memory.*`{plain[:2]}"):
        run(start + others, words(), threads=64)


@pytest.mark.parametrize(("space", "place"), [("shared", "[shared]"), ("global", "[%argument0]")])
@pytest.mark.parametrize("look", ["ld.acquire.gpu.{}.b32 %r0, {};", "red.{}.max.u32 {}, 1;"])
def test_an_atomic_that_changes_nothing_must_follow_a_plain_write_too(space, place, look):
    start = f"@first st.{space}.b32 {place}, 5; @first red.release.gpu.{space}.add.u32 {place}, 1;"
    others = "setp.ge.u32 %p0, thread, 32; @%p0 " + look.format(space, place)
    run(start + "bar.sync 0;" + others, words(), threads=64)
    with faults(f"race on {space} memory.*`st"):
        run(start + others, words(), threads=64)


def test_a_read_counts_after_a_write_of_the_value_that_was_there():
    """Warp 1 repeats warp 0's write, and reads before warp 2 gets its turn to overwrite."""
    body = """
        shr.u32 %r0, thread, 5; setp.eq.u32 %p1, %r0, 1; setp.eq.u32 %p2, %r0, 2;
        st.shared.b32 [shared], 7;
        bar.sync 0;
        @%p1 ld.shared.b32 %r1, [shared];
        {}
        @%p2 st.shared.b32 [shared], 8;
    """
    run(body.format("bar.sync 0;"), threads=128)
    with faults("race on shared memory"):
        run(body.format(""), threads=128)


def test_a_release_in_shared_memory_does_not_reach_the_next_block():
    body = """
        st.shared.b32 [shared], 0;
        atom.acquire.gpu.shared.add.u32 %r0, [shared], 1;
        st.global.b32 [%argument0], block;
        red.release.gpu.shared.add.u32 [shared], 1;
    """
    with faults("race between blocks"):
        run(body, words() - 1, blocks=2, threads=1)


@pytest.mark.parametrize(
    ("between", "message"),
    [
        ("{wait} bar.sync 0; {own} {other}", None),
        ("{own} {wait}", "unfinished asynchronous"),
        ("bar.sync 0; {wait} {other}", "race on global memory|unfinished asynchronous"),
    ],
)
@pytest.mark.parametrize(
    "wait",
    [
        "cp.async.wait_all;",
        "@first cp.async.mbarrier.arrive.noinc.shared.b64 [shared + 64]; @!first bra done;"
        "spin: mbarrier.try_wait.parity.shared.b64 %p1, [shared + 64], 0; @!%p1 bra spin; done:",
    ],
    ids=["group", "mbarrier"],
)
def test_a_copy_reads_its_source_until_it_is_awaited(between, message, wait):
    own = "@first st.global.b32 [%argument0], 1;"
    other = "setp.eq.u32 %p0, thread, 64; @%p0 st.global.b32 [%argument0 + 4], 1;"
    body = """
        @first mbarrier.init.shared.b64 [shared + 64], 1;
        @first cp.async.cg.shared.global [shared], [%argument0], 16;
    """ + between.format(wait=wait, own=own, other=other)
    with faults(message) if message else contextlib.nullcontext():
        run(body, words(), threads=128)
