"""Each check fires when one thing is broken in foreign code that is otherwise right."""

import re

import numpy as np
import pytest
from simulator.foreign import problems
from simulator.snippets import faults

import tilewright as tw

UNFINISHED = "unfinished asynchronous"
LAST_WAIT = r"mbarrier\.try_wait.*(?![\s\S]*try_wait)"


def without_barriers(match):
    return match[0].replace("bar.sync 0;", "")


# The fixture, a pattern in it, what replaces that, and the fault.
PLANTED = [
    ("add_sm75", r"setp\.lt\.s32", "setp.le.s32", "out of bounds: 16 bytes at offset 4032"),
    ("add_sm75", r"\+ 0 \];", "+ 4 ];", "misaligned"),
    ("softmax_sm80", r"bar\.sync 0;", "", "race|unwritten"),
    ("matmul_f16_sm80", r"bar\.sync 0;", "", "race|unwritten"),
    ("matmul_f16_sm80", r"cp\.async\.wait_group 2", "cp.async.wait_group 3", UNFINISHED),
    ("matmul_f16_sm80", r"cp\.async\.commit_group;", "", UNFINISHED),
    ("matmul_tma_sm90", r"fence\.proxy\.async.*", "", "missing proxy fence"),
    ("matmul_f16_sm90", r"fence\.proxy\.async.*", "", "missing proxy fence.*cp.async"),
    ("matmul_tma_sm90", r"wgmma\.fence.*", "", "missing wgmma.fence"),
    ("matmul_tma_sm90", r"wgmma\.commit_group.*", "", UNFINISHED),
    ("matmul_tma_sm90", r"wait_group\.sync\.aligned 1", "wait_group.sync.aligned 2", UNFINISHED),
    ("matmul_tma_sm90", r"wgmma\.wait_group.* 0;", "", "reads a register of the " + UNFINISHED),
    ("matmul_tma_sm90", r"mbarrier\.try_wait.*", "mov.pred complete, 1;", UNFINISHED),
    ("matmul_tma_sm90", r"(expect_tx.*) 16384", r"\1 16400", "deadlock"),
    ("matmul_tma_sm90", r"(expect_tx.*) 16384", r"\1 8192", "race on an mbarrier"),
    ("matmul_tma_sm90", r"(mbarrier\.init.*) 1;", r"\1 2;", "deadlock"),
    ("matmul_tma_sm90", r".*mbarrier\.init.*", "", "no mbarrier has been initialised"),
    ("matmul_tma_sm90", r"cp\.async\.bulk\.wait_group.*", "", "exits with an " + UNFINISHED),
    ("matmul_tma_sm90", r"cp\.async\.bulk\.commit_group.*", "", "exits with an " + UNFINISHED),
    ("producer_and_consumer_sm90", r".*mbarrier\.arrive\.shared.*", "", "deadlock"),
    ("count_under_lock_sm80", r"\.acq_rel", ".relaxed", "race between blocks"),
    ("count_under_lock_sm80", r"\.gpu", ".cta", "race between blocks"),
    ("count_under_lock_sm80", r"(exch\.b32 .*), (%r\d+|0);", r"\1, 1;", "deadlock"),
    ("multicast_sm90", r".*fence\.mbarrier_init.*", "", "race on shared memory.*mbarrier.init"),
    ("multicast_sm90", r"barrier\.cluster.*relaxed.*\n.*", "", "might not have started"),
    ("multicast_sm90", r"(wait_group.*\n)barrier\.cluster.*\n.*", r"\1", "race"),
    ("multicast_sm90", r"(mov\.b16 .*), 3;", r"\1, 1;", "deadlock"),
    ("multicast_sm90", r"(mov\.b16 .*), 3;", r"\1, 7;", "not a set of the cluster's 2 blocks"),
    ("multicast_sm90", r"arrive\.shared::cluster", "arrive.shared::cta", "only .shared::cluster"),
    ("multicast_sm100", r"(mbarrier\.init.*) 2;", r"\1 1;", "race"),
    ("multicast_sm100", r"\.multicast::cluster(\.b64 .*), %rs\d+", r"\1", "deadlock"),
    ("cluster_sum_sm90", r"barrier\.cluster.*\n.*\n(?![\s\S]*mapa)", "", "race in a cluster"),
    ("pair_sm100", r"\.multicast::cluster(\.b64 .*), %rs\d+", r"\1", "deadlock"),
    ("pair_sm100", r"(mbarrier\.init.*) 2;", r"\1 1;", "phase expects 0 more"),
    ("pair_sm100", r"2d\.cta_group::2", "2d", "must be in the block that it writes"),
    ("pair_sm100", r"dealloc\.cta_group::2", "dealloc.cta_group::1", "one .cta_group"),
    ("cluster_sum_sm90", r"cluster\.arrive", "cluster.arrive.relaxed", "race on shared memory"),
    ("cluster_sum_sm90", r"barrier\.cluster\.arrive.*", "", "deadlock"),
    ("cluster_sum_sm90", r"percluster 4", "percluster 2", "has no rank 2"),
    ("cluster_sum_sm90", r"percluster 4", "percluster 3", "not a multiple of its clusters"),
    ("matmul_tma_sm100", r".*tcgen05\.commit.*", "", "deadlock"),
    ("matmul_tma_sm100", r".*tcgen05\.dealloc.*", "", "without freeing its tensor memory"),
    ("matmul_tma_sm100", r"(tcgen05\.alloc.*) 64;", r"\1 32;", "not in allocated tensor memory"),
    ("matmul_tma_sm100", r"(tcgen05\.alloc.*) 64;", r"\1 96;", "a power of two"),
    ("matmul_tma_sm100", r"@%p\d+ (tcgen05\.alloc.*) 64;", r"\1 256;", "race|deadlock|relinq"),
    ("matmul_tma_sm100", r"(.*tcgen05\.alloc.*\n)([\s\S]*permit.*\n)", r"\1\2\1", "relinquished"),
    ("matmul_tma_sm100", r"tcgen05\.wait::st.*", "", UNFINISHED + ".*tcgen05.st"),
    ("matmul_tma_sm100", r"tcgen05\.wait::ld.*", "", UNFINISHED + ".*tcgen05.ld"),
    ("matmul_tma_sm100", r"(tcgen05\.ld.*) \+ 0\]", r"\1 + 2097152]", "this warp reaches lanes"),
    ("matmul_tma_sm100", r"\.target sm_100a", ".target sm_100", "needs .target sm_100a"),
    ("tcgen05_8_warps_sm100", LAST_WAIT, "mov.pred complete, 1;", UNFINISHED + ".*mma"),
    ("tcgen05_8_warps_sm100", r"(wait::st.*)([\s\S]*)", without_barriers, "race on tensor memory"),
    ("tcgen05_left_f16_sm100", r"tcgen05\.wait::st.*", "", UNFINISHED + ".*tcgen05.st"),
    ("scaled_mxfp8_tma_sm100", r"mbarrier\.try_wait.*", "mov.pred complete, 1;", UNFINISHED),
    ("scaled_mxfp8_tma_sm100", r"(tcgen05\.alloc.*) 256;", r"\1 128;", "not in allocated"),
    ("scaled_mxfp8_tma_sm100", r"(.*tcgen05\.cp.*\n)", r"\1\1", UNFINISHED + ".*tcgen05.cp"),
    ("scaled_mxfp8_tma_sm100", r"(tcgen05\.cp.*) \+ 0 ", r"\1 + -8 ", UNFINISHED + ".*tcgen05.cp"),
    ("scaled_mxfp8_tma_sm100", r"\.version .*", ".version 8.7", "needs .version 8.8"),
    ("scaled_mxfp4_tma_sm100", r"block32", "block16", "not an instruction"),
    ("scaled_nvfp4_tma_sm100", r"block16", "block32", "does not know the instruction descriptor"),
    ("scaled_nvfp4_sm100", r"tcgen05\.wait::st.*", "", UNFINISHED + ".*tcgen05.st"),
    ("scaled_nvfp4_sm100", r"(32x32b\.x2\.b32 .*), %r\d+}", r"\1, %tid.x}", "same in each 32"),
    ("scaled_mxfp4_sm120", r"\{ 0, 0 \}", "{ 1, 0 }", "misaligned: 2 scales"),
    ("scaled_mxfp4_sm120", r"\{ 0, 0 \}", "{ 0, 2 }", "names no lane"),
    ("scaled_mxfp4_sm120", r"\.target sm_120a", ".target sm_120", "needs .target sm_120a"),
    ("matmul_bf16_transposed_sm100", r"fence\.proxy\.async.*", "", "missing proxy fence"),
]


@pytest.mark.parametrize(("name", "pattern", "replacement", "message"), PLANTED)
def test_a_planted_fault_is_reported(name, pattern, replacement, message):
    with faults(message):
        problems.run(name, lambda ptx: re.sub(pattern, replacement, ptx))


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("suffix", ["", "_transposed"])
def test_the_answer_depends_on_each_transposition(swizzle, suffix):
    def flip(ptx):
        return re.sub(r"(wgmma\.mma.*), (\d), (\d);", r"\1, \3, \2;", ptx)

    with pytest.raises((AssertionError, tw.sim.SimulationError)):
        problems.run(f"wgmma_swizzle{swizzle}{suffix}_sm90", flip)


def test_a_grid_barrier_without_fences_is_a_race():
    ptx = (problems.FOLDER / "grid_barrier_sm80.ptx").read_text()
    arrays = np.zeros(1, np.int32), np.zeros((4, 64), np.int32)
    with faults("race between blocks"):
        tw.sim.launch(re.sub(r"(membar|fence)\..*", "", ptx), 4, 64, arrays)


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        (r"tcgen05\.fence::before.*", "missing fence.*before_thread_sync"),
        (r"tcgen05\.fence::after.*", "missing fence.*after_thread_sync"),
        (r"tcgen05\.wait::st.*", UNFINISHED),
        (r"bar\.sync 0;(?![\s\S]*bar\.sync)", "race|not in allocated tensor memory"),
    ],
)
def test_each_step_that_passes_tensor_memory_on_is_needed(removed, message):
    ptx = (problems.FOLDER / "tensor_memory_fences_sm100.ptx").read_text()
    with faults(message), tw.backend("sim", target="b200"):
        tw.sim.launch(re.sub(removed, "", ptx), 1, 256, [np.zeros(128, np.uint32)])


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("suffix", ["", "_transposed"])
@pytest.mark.parametrize("bit", [15, 16])
def test_the_answer_depends_on_each_transposition_in_a_descriptor(swizzle, suffix, bit):
    def flip(ptx):
        shape = re.search(r"tcgen05\.mma.*, (%r\d+), %p\d+;", ptx)[1]
        return re.sub(rf"(mov\.b32 {shape}, )(\d+)", lambda m: f"{m[1]}{int(m[2]) ^ 1 << bit}", ptx)

    with pytest.raises((AssertionError, tw.sim.SimulationError)):
        problems.run(f"tcgen05_swizzle{swizzle}{suffix}_sm100", flip)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("scaled_mxfp8_tma_sm100", r"(block32 .*), (\[.*?\]), (\[.*?\]),", r"\1, \3, \2,"),
        ("scaled_mxfp4_tma_sm100", r"1218446496", "144704672"),  # the left scales' byte
        ("scaled_mxfp4_tma_sm100", r"1218446496", "1218446464"),  # and the right ones'
        ("scaled_nvfp4_tma_sm100", r", 16392;", ", 16388;"),  # the stride of a copy
        ("scaled_pair_mxfp8_sm100", r".*tcgen05\.cp.*\n(?![\s\S]*tcgen05\.cp)", ""),
        ("scaled_mxfp8_sm120", r"\{ 0, 0 \},", "{ 1, 0 },"),
        ("scaled_nvfp4_sm120", r"(%r\d+), (\{ 0, 0 \}), (%r\d+),", r"\3, \2, \1,"),
    ],
)
def test_the_answer_depends_on_where_the_scales_are(name, pattern, replacement):
    with pytest.raises(AssertionError, match="Not equal"):
        problems.run(name, lambda ptx: re.sub(pattern, replacement, ptx))
