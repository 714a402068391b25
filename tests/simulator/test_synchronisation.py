"""Divergence, barriers, deadlocks, and the rules of asynchronous operations."""

import signal

import numpy as np
import pytest
from simulator.snippets import faults, run, words

import tilewright as tw

HALF_WARP = "setp.lt.u32 %p0, thread, 16;"
FIRST_WARP = "setp.lt.u32 %p0, thread, 32;"
MBARRIER = "@first mbarrier.init.shared.b64 [shared + 4088], 1; bar.sync 0;"
WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 %p7, [shared + 4088], 0; @!%p7 bra again; }"
EXPECT = "@first mbarrier.arrive.expect_tx.shared.b64 _, [shared + 4088], 512;"
BULK = "@first cp.async.bulk"
COMPLETION = "shared::cluster.global.mbarrier::complete_tx::bytes"


@pytest.mark.parametrize(
    "body",
    [
        FIRST_WARP + "@%p0 bar.sync 0; @!%p0 bar.sync 1;",
        "bar.sync 1, 96;",
        HALF_WARP + "@%p0 bra other; bar.sync 0; ret; other: bar.sync 0;",
        HALF_WARP + "@%p0 bar.sync 0;",
        HALF_WARP + "@%p0 bra other; bar.sync 0; ret; other: shfl.sync.idx.b32 %r0, 0, 0, 31, -1;",
        MBARRIER + WAIT,
        "forever: bra forever;",
        "spin: ld.acquire.gpu.b32 %r0, [%argument0]; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;",
        "spin: ld.b32 %r0, [%argument0]; bar.sync 0; setp.eq.u32 %p0, %r0, 0; @%p0 bra spin;",
    ],
)
def test_a_deadlock_is_reported(body):
    with faults("deadlock"):
        run(body, words(), threads=64, blocks=2)


def test_a_spin_that_counts_its_tries_is_a_deadlock_too():
    with faults("deadlock"):
        run(
            "spin: add.u32 %r1, %r1, 1; ld.volatile.b32 %r0, [%argument0]; bra spin;",
            words(),
            threads=1,
        )


def test_a_warp_that_spins_on_two_paths_lets_the_others_run():
    body = """
        setp.lt.u32 %p2, thread, 32; @%p2 bra spin;
        st.volatile.global.b32 [%argument0], 1;
        spin: ld.volatile.global.b32 %r0, [%argument0]; setp.ne.u32 %p1, %r0, 0; @%p1 ret;
        @%p0 bra spin;
        bra spin;
    """
    run(HALF_WARP + body, words(), threads=64)


def test_a_long_bounded_poll_is_no_deadlock():
    body = """
        mov.u32 %r1, 0;
        again: atom.max.s32 %r0, [%argument0], 0; add.u32 %r1, %r1, 1;
        setp.lt.u32 %p0, %r1, 9000; @%p0 bra again;
        red.add.u32 [%argument0 + 4], %r1;
    """
    out = words()
    run(body, out, threads=1, blocks=5)
    assert out[1] == 45000


def test_a_test_of_an_incomplete_phase_returns():
    out = words() + 9
    test = "mbarrier.test_wait.parity.shared.b64 %p1, [shared + 4088], 0; selp.b32 %r0, 1, 0, %p1;"
    run(MBARRIER + test + "st.b32 [%argument0], %r0;", out)
    assert out[0] == 0


@pytest.mark.parametrize(
    "body",
    [
        HALF_WARP + "@%p0 ret; bar.sync 0;",
        FIRST_WARP + "@%p0 ret; bar.sync 0;",
        HALF_WARP + "@%p0 bra other; barrier.sync 0; bra end; other: barrier.sync 0; end:",
        HALF_WARP + "@%p0 bra other; bar.warp.sync -1; bra end; other: bar.warp.sync -1; end:",
    ],
)
def test_barriers_that_the_hardware_lets_through(body):
    out = words()
    run(body + "red.add.u32 [%argument0], 1;", out, threads=64)
    assert out[0] == (64 if "ret" not in body else 48 if body.startswith(HALF_WARP) else 32)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("bar.sync 16;", "no barrier 16"),
        ("bar.sync 0, 48;", "multiple of 32"),
        ("bar.sync thread;", "disagree about which barrier"),
        (FIRST_WARP + "@%p0 bar.arrive 1, 96; @!%p0 bar.sync 1, 64;", "disagree about how many"),
        (HALF_WARP + "@%p0 bra.uni end; end:", "marked uniform diverges"),
        ("shfl.sync.idx.b32 %r0, 0, 0, 31, 1;", "not in its own member mask"),
        (HALF_WARP + "@%p0 ret; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r1;", "all 32 threads"),
        ("wgmma.fence.sync.aligned;", "whole warpgroup"),
        ("trap;", "trapped"),
        (MBARRIER + "st.shared.b32 [shared + 4088], 0;", "holds the mbarrier"),
        (MBARRIER + "mbarrier.arrive.shared.b64 _, [shared + 4088];", "race on an mbarrier"),
        (MBARRIER.removesuffix("bar.sync 0;") + WAIT, "race"),
        ("@first mbarrier.init.shared.b64 [shared], 0;", "from 1 to"),
        (
            f"{MBARRIER}{EXPECT}{BULK}.{COMPLETION} [shared], [%argument0], 512, [shared + 4088];",
            "exits with",
        ),
        (
            f"{MBARRIER}{BULK}.{COMPLETION} [shared], [%argument0], 24, [shared + 4088];",
            "multiple of 16",
        ),
    ],
)
def test_misuse(body, message):
    with faults(message):
        run(body, words(128), threads=64)


def pause(trips):
    return f"pause: add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, {trips}; @%p1 bra pause;"


def test_a_phase_may_not_complete_before_every_waiter_has_seen_the_last():
    arrive = "setp.eq.u32 %p0, thread, 63; @%p0 mbarrier.arrive.shared.b64 _, [shared + 4088];"
    start = MBARRIER + arrive + "bar.sync 0;" + WAIT
    run(start + "bar.sync 0;" + arrive, threads=64)
    with faults("might not yet have seen|deadlock"):
        run(start + arrive, threads=64)
    with faults("warp 0 might not yet have seen"):
        run(start + "mov.u32 %r0, 0;" + pause(200) + arrive, threads=64)


def test_a_copy_is_awaited_by_its_own_thread_alone():
    body = """
        mad.lo.u32 %r0, thread, 4, shared; xor.b32 %r1, %r0, 128;
        cp.async.ca.shared.global [%r0], [%argument0], 4;
        {} ld.shared.b32 %r2, [%r1];
    """
    run(body.format("cp.async.wait_all; bar.sync 0;"), words(), threads=64)
    with faults("unfinished|race"):
        run(body.format("bar.sync 0; cp.async.wait_all;"), words(), threads=64)


FILL = "mad.lo.u32 %r0, thread, 4, shared; st.shared.b32 [%r0], thread;"
STORE = (
    f"{BULK}.global.shared::cta.bulk_group [%argument0], [shared], 256; cp.async.bulk.commit_group;"
)
FENCE, BARRIER = "fence.proxy.async;", "bar.sync 0;"


@pytest.mark.parametrize("between", [FENCE + BARRIER, BARRIER + FENCE])
def test_a_proxy_fence_may_stand_on_either_side_of_the_barrier(between):
    out = words()
    run(FILL + between + STORE + "cp.async.bulk.wait_group.read 0;", out, threads=64)
    assert out.tolist() == list(range(64))


@pytest.mark.parametrize(
    ("between", "after", "message"),
    [
        (FIRST_WARP + "@%p0 " + FENCE + BARRIER, "", "missing proxy fence"),
        ("fence.proxy.async.global;" + BARRIER, "", "missing proxy fence"),
        (FENCE, "", "race|unwritten"),
        (FENCE + BARRIER, BARRIER + "st.shared.b32 [%r0], -1;", "unfinished"),
        (FENCE + BARRIER, "@!first cp.async.bulk.wait_group 0;", "exits with"),
        (
            FENCE + BARRIER,
            "cp.async.bulk.wait_group.read 0; bar.sync 0; ld.b32 %r1, [%argument0];",
            "no wait",
        ),
    ],
)
def test_the_rules_of_a_bulk_store(between, after, message):
    with faults(message):
        run(FILL + between + STORE + after, words(), threads=64)


def test_a_bulk_load_of_what_the_block_stored_needs_a_fence():
    load = f"{EXPECT}{BULK}.{COMPLETION} [shared], [%argument0], 512, [shared + 4088];{WAIT}"
    run("st.b32 [%argument0], 1;" + FENCE + MBARRIER + load, words(128))
    with faults("missing proxy fence: global"):
        run("st.b32 [%argument0], 1;" + MBARRIER + load, words(128))


@pytest.mark.parametrize(
    ("copy", "message"),
    [
        (
            f"2d.{COMPLETION} [shared + 64], [%argument0, {{0, 0}}], [shared + 4088]",
            "multiple of 128",
        ),
        (f"2d.{COMPLETION} [shared], [%argument0, {{2, 0}}], [shared + 4088]", "misaligned box"),
        (f"2d.{COMPLETION} [shared + 3712], [%argument0, {{0, 0}}], [shared + 4088]", "bounds"),
        (f"1d.{COMPLETION} [shared], [%argument0, {{0}}], [shared + 4088]", "has 2 axes"),
        (
            f"1d.{COMPLETION} [shared], [%argument1, {{0}}], [shared + 4088]",
            "not that of a tensor map",
        ),
        ("2d.global.shared::cta.bulk_group [%argument0, {0, -1}], [shared]", "negative"),
    ],
)
def test_the_rules_of_a_box(copy, message):
    described = tw.sim.TensorMap(np.zeros((8, 32), np.int32), (4, 32))
    with faults(message):
        run(f"{MBARRIER}{BULK}.tensor.{copy};", described, words())


def multiply(sums="%r0, %r1, %r2, %r3"):
    shape = "m64n8k16.f32.f16.f16"
    return (
        f"wgmma.mma_async.sync.aligned.{shape} {{{sums}}}, {{%r4, %r5, %r6, %r7}}, %d0, 0, 1, 1, 0;"
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mov.b32 %r0, 0;" + multiply(), "missing wgmma.fence"),
        ("mov.b32 %r4, 0;" + multiply(), "missing wgmma.fence"),
        (multiply() + "mov.b32 %r4, 0;", "writes a register"),
        (multiply() + "mov.b32 %r9, %r0; add.f32 %r9, %r9, %r9;", "reads a register"),
        (multiply() + multiply("%r4, %r9, %r10, %r11"), "writes a register"),
        (multiply() + "st.shared.b32 [shared], -1;", "unfinished"),
        (
            FIRST_WARP + "@%p0 add.u64 %d0, %d0, 1;" + multiply(),
            "disagree about a matrix descriptor",
        ),
        (FIRST_WARP + "@%p0 " + multiply() + "@!%p0 " + multiply(), "the same wgmma"),
    ],
)
def test_the_rules_of_wgmma(body, message):
    start = FILL + FENCE + BARRIER + "mov.b64 %d0, 0x80040; wgmma.fence.sync.aligned;"
    end = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
    run(start + multiply() + multiply() + end + "mov.b32 %r4, %r0;", threads=128)
    with faults(message):
        run(start + body + end, threads=128)


def test_a_warpgroup_gets_only_the_registers_that_others_give_up():
    body = """
        setp.lt.u32 %p0, thread, 128;
        @%p0 setmaxnreg.dec.sync.aligned.u32 {};
        @!%p0 setmaxnreg.inc.sync.aligned.u32 232;
        bar.sync 0;
    """
    run(body.format(40), threads=384, bounds=".reqntid 384")
    with faults("deadlock"):
        run(body.format(48), threads=384, bounds=".reqntid 384")
    with faults("has 168 registers"):
        run(body.format(176), threads=384, bounds=".reqntid 384")


def test_a_signal_interrupts_an_endless_kernel():
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            run("forever: add.u64 %d0, %d0, 1; bra forever;")
    finally:
        signal.signal(signal.SIGALRM, previous)
