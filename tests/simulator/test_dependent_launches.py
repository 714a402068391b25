"""Launches that overlap: nvcc's code is accepted, and a fault planted in its wait is found."""

import re

import numpy as np
import pytest
from simulator.foreign.problems import FOLDER
from simulator.snippets import faults

import tilewright as tw

PTX = (FOLDER / "dependent_launch_sm90.ptx").read_text()


def run_three_times(ptx, step):
    """The second launch may overlap the first, and the third the second."""
    total = np.zeros(128, np.int32)
    arguments = tuple((array.view(np.uint8), True, None) for array in (step, total))
    tw._core.simulate(ptx, "h100", (2, 1, 1), (64, 1, 1), 0, arguments, 2)
    return total


def test_a_wait_by_one_warp_orders_those_that_follow_it():
    step = np.arange(64, dtype=np.int32)
    assert run_three_times(PTX, step).tolist() == [*3 * step] * 2


@pytest.mark.parametrize("step", [1, 0], ids=["new values", "the same values"])
@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"griddepcontrol\.wait;", "", "no griddepcontrol.wait comes first"),
        (r"bar\.sync 0;", "", "wait comes first.*thread 32 "),
        (r"ld\.global\.u32", "ld.global.nc.u32", "a read-only load needs data that is constant"),
    ],
)
def test_planted_faults(no_garbage_collection, pattern, replacement, message, step):
    broken, count = re.subn(pattern, replacement, PTX)
    assert count == 1
    with faults(f"(?s)race between launches.*{message}"):
        run_three_times(broken, np.full(64, step, np.int32))


def test_our_forms_are_the_fixtures():
    ours = tw.compile(tw.jit(lambda x: x @ x @ x), tw.Tensor[(512, 512), tw.float16], target="h100")
    forms = [set(re.findall(r"griddepcontrol[^;]*", ptx)) for ptx in (ours.source, PTX)]
    assert forms[0] == forms[1] and len(forms[0]) == 2
