"""Exported C for a GPU, on a libcudart that the simulator backs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from exporting import UNSUPPORTED, check_example_output, run_example
from toolkit import require_linux


@pytest.mark.parametrize("target", ["h100", "t4"])
def test_the_example_runs_in_a_c_program(simulated_cuda, tmp_path, target):
    done = run_example(tmp_path, target, environment={"LD_LIBRARY_PATH": str(simulated_cuda)})
    assert done.returncode == 0, done.stderr
    check_example_output(done.stdout)


def test_a_gpu_that_is_too_old_gets_an_error(simulated_cuda, tmp_path):
    done = run_example(tmp_path, "rtx5090", environment={"LD_LIBRARY_PATH": str(simulated_cuda)})
    assert done.returncode == UNSUPPORTED
    assert "this code is for sm_120 or later, but cuda:0 is sm_90" in done.stderr


def test_a_missing_cuda_gets_an_error(tmp_path):
    require_linux()
    for version in (12, 13):
        (tmp_path / f"libcudart.so.{version}").write_text("not a library")
    done = run_example(tmp_path, "h100", environment={"LD_LIBRARY_PATH": str(tmp_path)})
    assert done.returncode == UNSUPPORTED and "CUDA cannot be used" in done.stderr


def test_values_on_host_and_device_arrays(simulated_cuda):
    """The loader reads its path as a process starts, so these cases need one of their own."""
    cases = Path(__file__).with_name("exported_gpu_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    environment = os.environ | {"LD_LIBRARY_PATH": str(simulated_cuda)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
