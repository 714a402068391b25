"""`make gpu-check` and `tilewright doctor`, rehearsed on a libcudart that the simulator backs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_check import PARTS

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def environment(simulated_cuda):
    folder = simulated_cuda
    sanitizer = folder / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\nwhile [ "${1#--}" != "$1" ]; do shift 2; done\nexec "$@"\n')
    sanitizer.chmod(0o700)
    path = f"{folder}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"LD_LIBRARY_PATH": str(folder), "PATH": path, "TILEWRIGHT_BACKEND": ""}


def run(environment, *command, **settings):
    options = {"cwd": ROOT, "env": environment | settings, "capture_output": True, "text": True}
    return subprocess.run(command, **options)


def outcomes_in(folder):
    return dict(re.findall(r"- (\w+): (.*) \(", (folder / "results.md").read_text()))


def test_the_whole_target(environment, tmp_path):
    """It takes one test in twenty, and leaves the core as it is built."""
    make = ["make", "gpu-check", f"PYTHON={sys.executable}", "BUILD_CORE=true"]
    run(environment, *make, OUT=str(tmp_path), PYTEST_ADDOPTS="--one-in 20")
    expected = {
        name: "not run: it needs PyTorch with CUDA" if part.needs_torch else "passed"
        for name, part in PARTS.items()
    }
    log = (tmp_path / "output.log").read_text()
    assert outcomes_in(tmp_path) == expected, log[-5000:]
    assert "[cuda" in log and "tma of a list" in log


def test_the_tests_of_ptx_reach_the_gpu(environment, tmp_path):
    check = sys.executable, "tests/gpu_check.py", "ptx"
    settings = {"BROKEN_INSTRUCTION": "e4m3", "PYTEST_ADDOPTS": "-x -k e4m3"}
    assert run(environment, *check, OUT=str(tmp_path), **settings).returncode == 1
    assert "Arrays are not equal" in (tmp_path / "output.log").read_text()


def test_a_part_that_hangs_leaves_its_result_and_lets_the_next_run(environment, tmp_path):
    check = sys.executable, "tests/gpu_check.py", "ptx", "tensor"
    assert run(environment, *check, OUT=str(tmp_path), GPU_CHECK_SECONDS="0.2").returncode == 1
    assert outcomes_in(tmp_path) == {"ptx": "timed out", "tensor": "timed out"}


@pytest.mark.parametrize(
    ("instruction", "setting"),
    [
        ("cp.async.cg", "cp.async"),
        ("wgmma", "wgmma"),
        ("fence.proxy.tensormap", "tma"),
        ("griddepcontrol", "overlap"),
        ("cuGraphLaunch", "graphs"),
    ],
)
def test_doctor_names_the_setting_that_avoids_a_broken_path(environment, instruction, setting):
    done = run(
        environment, sys.executable, "-m", "tilewright", "doctor", BROKEN_INSTRUCTION=instruction
    )
    assert done.returncode == 1 and "differs from the CPU's" in done.stdout
    assert re.findall(r"TILEWRIGHT_GPU_DISABLE=(\S+)", done.stdout) == [setting]
