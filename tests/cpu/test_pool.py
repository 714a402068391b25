"""The thread pool reads its settings once, so most of these run in a new process."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import kernels
import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import os, signal, time, numpy as np, tilewright as tw

@tw.kernel
def increment(x):
    tw.store(x, (tw.bid(0),), tw.load(x, (tw.bid(0),), (256,)) + 1)

def launch(blocks):
    x = np.zeros(blocks * 256, np.int32)
    increment[blocks](x)
    assert (x == 1).all()

def helpers():
    return sorted(set(os.listdir("/proc/self/task")) - at_first)

at_first = set(os.listdir("/proc/self/task"))
"""


@pytest.fixture
def run(tmp_path):
    def run(body, threads=""):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(body))
        settings = {"TILEWRIGHT_BACKEND": "cpu", "TILEWRIGHT_NUM_THREADS": threads}
        done = subprocess.run(
            [sys.executable, script],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_threads_start_for_large_grids_only_and_sleep_after(run):
    body = """
    launch(4)
    print(len(helpers()))
    launch(20000)
    while any(") S " not in open(f"/proc/self/task/{thread}/stat").read() for thread in helpers()):
        time.sleep(0.01)
    print(len(helpers()))
    """
    assert run(body, threads="5") == ["0", "4"]


def test_helpers_stay_awake_through_a_run_of_small_launches(run):
    body = """
    def sleeps():
        status = open(f"/proc/self/task/{helpers()[0]}/status").read()
        return int(status.split("\\nvoluntary_ctxt_switches:")[1].split()[0])

    @tw.jit
    def steps(x, count):
        for _ in range(count):
            x += 1

    x = np.zeros(1 << 18, np.int32)
    steps(x, 10)
    before = sleeps()
    steps(x, 3000)
    assert (x == 3010).all()
    print(sleeps() - before)
    """
    assert int(*run(body, threads="2")) < 1000


def test_the_pool_keeps_within_the_affinity(run):
    body = """
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    launch(20000)
    print(len(helpers()))
    os.sched_setaffinity(0, allowed)
    launch(20000)
    print(len(helpers()))
    """
    assert run(body) == ["0", str(len(os.sched_getaffinity(0)) - 1)]


def test_a_forked_child_starts_its_own_threads(run):
    body = """
    launch(20000)
    if os.fork() == 0:
        launch(20000)
        print(len(os.listdir("/proc/self/task")), flush=True)
        os._exit(0)
    print(os.wait()[1])
    launch(20000)
    """
    assert run(body, threads="3") == ["3", "0"]


def test_ctrl_c_stops_a_long_launch(run):
    body = """
    x = np.zeros(256, np.int32)
    increment[1](x)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        increment[2**23, 2**23](x)
    except KeyboardInterrupt:
        launch(20000)
        print("stopped")
    """
    assert run(body, threads="2") == ["stopped"]


def test_launches_from_several_threads_at_once():
    def work(number):
        x, out = np.full(1 << 20, number, np.float32), kernels.poison(1 << 20)
        with tw.backend("cpu"):
            kernels.add[1024](x, x, out, 1024)
        return (out == 2 * number).all()

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(work, range(60)))


def test_each_block_of_a_grid_runs_once():
    @tw.kernel
    def visit(counts):
        tw.atomic_add(counts, (tw.bid(0), tw.bid(1), tw.bid(2)), 1)

    counts = np.zeros((37, 53, 101), np.int32)
    visit[counts.shape](counts)
    assert (counts == 1).all()
