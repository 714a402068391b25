"""The passes that pipeline a kernel, from IR text to IR text."""

import re

import tilewright as tw
from tilewright import _core

MATMUL = """kernel "k" {{num_stages={stages}}} (
  %p: *float16 "p" {{divisor=16, alias_groups=1}}, %out: *float32 "out" {{alias_groups=2}},
  %n: int32 "n" {{low=0}}, %size: int64 "size"
) {{
  %zero = constant : int32  %one = constant {{bits=1}} : int32  %unit = constant {{bits=1}} : int64
  %pad = constant : float16  %none = constant : float32[64, 64]
  %sum = for ^l %zero, %n, %one, %none : float32[64, 64] (%k: int32, %so_far: float32[64, 64]) {{
    %at = cast %k : int64
    %a = load %p, %pad, %size, %size, %at, %size, %unit, %at {{read_only, using="{using}"}}
        : float16[64, 64]
    %new = mma %a, %a, %so_far {{using="wgmma"}} : float32[64, 64]
    next ^l %new
  }}
  store %out, %sum, %size, %size, %size, %size, %unit, %size
  yield
}}"""
SHOWN = r"ring|specialize|for|if|\w*async\w*|producer\w+|consumer\w+|tma_load|mma\w*|store"


def outline(text, *passes):
    """The ops that order the work, with their counts of stages and pending groups."""
    module = tw.ir.parse(text)
    for name in passes:
        module = _core.run_pass(module, name)
    lines = re.findall(rf"^ *(?:%.* = )?({SHOWN})\b(.*)", str(module), re.M)
    return " ".join(
        name + "".join(re.findall(r"(?:stages|pending)=(\d+)", rest)) for name, rest in lines
    )


def test_copies_run_ahead_by_all_stages_but_one():
    assert outline(MATMUL.format(stages=3, using="cp.async"), "pipeline_copies") == (
        "ring3 for if async_load async_commit for async_wait1 if async_load async_commit mma store"
    )


def test_a_stage_is_spared_for_a_product_that_is_left_running():
    text = MATMUL.format(stages=4, using="cp.async")
    assert outline(text, "pipeline_copies", "overlap_matmuls").endswith(
        "for async_wait1 if async_load async_commit mma_async mma_wait1 mma_wait mma_result store"
    )


def test_the_producer_keeps_only_the_loop_and_the_loads():
    assert outline(MATMUL.format(stages=2, using="tma"), "specialize_warps") == (
        "ring2 specialize for producer_acquire tma_load "
        "for consumer_wait mma consumer_release store"
    )


def test_a_stage_is_released_after_the_wait_that_shows_it_was_read():
    passes = "specialize_warps", "overlap_matmuls"
    assert outline(MATMUL.format(stages=2, using="tma"), *passes).endswith(
        "consumer_wait mma_async mma_wait1 consumer_release mma_wait mma_result store"
    )
    assert outline(MATMUL.format(stages=1, using="tma"), *passes).endswith(
        "consumer_wait mma_async mma_wait mma_result consumer_release store"
    )
