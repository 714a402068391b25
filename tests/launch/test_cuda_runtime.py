"""Our use of the CUDA Runtime, held against NVIDIA's headers and run on a mock built from them."""

import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest
from toolkit import require_linux

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"
CC = os.environ.get("CC", "cc").split()


@pytest.fixture(scope="module")
def include():
    """NVIDIA's headers, from the `test` extra or from an installed toolkit, as a flag."""
    require_linux()
    places = [(root, "nvidia/*/include") for root in site.getsitepackages()]
    for root, pattern in [*places, ("/usr/local", "cuda*/include")]:
        for folder in Path(root).glob(pattern):
            if (folder / "cuda_runtime_api.h").exists() and (folder / "crt").exists():
                return f"-I{folder}"
    pytest.fail("the CUDA headers are missing: install the 'test' extra")


def compile_c(source, *flags):
    done = subprocess.run(
        [*CC, *flags, "-x", "c", "-"], input=source, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


HEADERS = '#include <cuda.h>\n#include <cuda_runtime_api.h>\n#include "runtime/cuda_api.h"\n'


def test_constants_and_structures_are_nvidias(include, tmp_path):
    program = """
    #include <stdio.h>
    #define SAME(ours, theirs) if ((size_t)(ours) != (size_t)(theirs)) puts(#ours);
    #define X(name, original, value) SAME(name, original)
    typedef struct cudaPointerAttributes Theirs;
    int main(void) {
        CUDA_CONSTANTS(X)
        SAME(sizeof(CudaExtents), sizeof(dim3))
        SAME(sizeof(CudaTensorMap), sizeof(CUtensorMap))
        SAME(_Alignof(CudaTensorMap) % _Alignof(CUtensorMap), 0)
        SAME(sizeof(CudaPoolProperties), sizeof(struct cudaMemPoolProps))
        SAME(offsetof(CudaPoolProperties, device), offsetof(struct cudaMemPoolProps, location.id))
        SAME(sizeof(CudaPointerAttributes) >= sizeof(Theirs), 1)
        SAME(offsetof(CudaPointerAttributes, memory_type), offsetof(Theirs, type))
        SAME(offsetof(CudaPointerAttributes, device), offsetof(Theirs, device))
        SAME(sizeof(CudaLaunchAttribute), sizeof(CUlaunchAttribute))
        SAME(offsetof(CudaLaunchAttribute, value), offsetof(CUlaunchAttribute, value))
        SAME(sizeof(CudaLaunchConfig), sizeof(CUlaunchConfig))
        SAME(offsetof(CudaLaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes))
        SAME(sizeof(CudaKernelNode), sizeof(CUDA_KERNEL_NODE_PARAMS))
        SAME(offsetof(CudaKernelNode, shared_bytes),
             offsetof(CUDA_KERNEL_NODE_PARAMS, sharedMemBytes))
        SAME(sizeof(CudaGraphEdge), sizeof(CUgraphEdgeData))
    }
    """
    compile_c(HEADERS + program, include, f"-I{CSRC}", "-o", tmp_path / "check")
    assert subprocess.check_output([tmp_path / "check"], text=True) == ""


def parameter_types(declaration):
    """From `(int *count, dim3 grid)` to `int *` and `dim3`."""
    parameters = [] if declaration.strip() == "void" else declaration.split(",")
    return [re.sub(r"\w+\s*$", "", parameter) for parameter in parameters]


def test_functions_are_declared_as_nvidia_declares_them(include):
    listing = """
    #define X(Result, name, parameters) OURS name parameters;
    CUDA_RUNTIME_FUNCTIONS(X) CUDA_KERNEL_FUNCTIONS(X)
    CUDA_KERNEL_SUBSTITUTES(X) CUDA_DRIVER_FUNCTIONS(X) CUDA_GRAPH_FUNCTIONS(X)
    """
    text = compile_c(HEADERS + listing, include, f"-I{CSRC}", "-E", "-P")
    ours = re.findall(r"OURS (\w+) \(([^)]*)\)", text)
    assert len(ours) > 25
    # An enumeration is an int and a handle a pointer: each pair must have one size and one class.
    checks = "#define CLASS(T) (__builtin_classify_type(*(T *)0) * 100 + sizeof(T))\n"
    for name, parameters in ours:
        theirs = re.search(rf"\b{name}\(([^)]*)\)\s*;", text)[1]
        for pair in zip(parameter_types(parameters), parameter_types(theirs), strict=True):
            checks += '_Static_assert(CLASS({}) == CLASS({}), "{}");\n'.format(*pair, name)
    compile_c(HEADERS + checks, include, f"-I{CSRC}", "-fsyntax-only")


@pytest.fixture(scope="module")
def with_mock(include, tmp_path_factory):
    """Runs Python code in a process that has loaded the mock, as one with PyTorch has the real."""
    folder = tmp_path_factory.mktemp("mock")
    runtime, driver = folder / "libcudart.so.13", folder / "libcuda.so.1"
    flags = [include, "-shared", "-fPIC", "-Werror", "-Wl,--no-as-needed"]
    compile_c(
        (HERE / "mock_cudart.c").read_text(), *flags, f"-Wl,-soname,{runtime.name}", "-o", runtime
    )
    # The driver's functions are found through this dependency.
    compile_c("int x;", *flags, runtime, f"-Wl,-soname,{driver.name}", "-o", driver)
    prelude = (
        "import ctypes, sys\n"
        f"mock, _ = ctypes.CDLL({str(runtime)!r}), ctypes.CDLL({str(driver)!r})\n"
        "variable = lambda name: ctypes.c_int.in_dll(mock, name)\n"
    )

    def run(code):
        environment = {**os.environ, "TILEWRIGHT_BACKEND": ""}
        command = [sys.executable, "-c", prelude + code]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(("version", "driver"), [(12060, 13000), (12090, 12040), (13000, 13000)])
def test_launches_on_the_mock(with_mock, version, driver):
    options = [str(HERE / "mock_gpu_cases.py"), "-q", "--tb=short", "-p", "no:cacheprovider"]
    with_mock(
        f"variable('mock_version').value = {version}\n"
        f"variable('mock_driver_version').value = {driver}\n"
        f"import pytest; assert pytest.main({options}) == 0\n"
        f"assert bool(variable('mock_driver_launches')) == {min(version, driver) < 12080}"
    )


def test_only_gpus_that_were_given_work_are_waited_for(with_mock):
    output = with_mock(
        "import tilewright as tw\n"
        "assert 'cuda' in tw.backends()\n"
        "with tw.backend('cuda', device=1): tw.to_device([1])\n"
        "tw.synchronize()\n"
        "print((ctypes.c_char * 4096).in_dll(mock, 'mock_log').value.decode())"
    )
    assert re.findall(r"wait for device (\d)", output) == ["1"]


KERNEL = f"""
import numpy as np, tilewright as tw
sys.path.insert(0, {str(HERE.parent)!r})
from launch.mock_kernels import *
log = (ctypes.c_char * 65536).in_dll(mock, 'mock_log')
"""


def test_work_on_one_gpu_makes_no_context_on_another(with_mock):
    with_mock(
        KERNEL + "with tw.backend('cuda', device=1):\n"
        "    x = tw.to_device(np.zeros(64, np.float32))\n"
        "    tw.autotune([{'TILE': 8}, {'TILE': 16}])(fill)[1](x)\n"
        "assert variable('mock_contexts').value == 0b10 and not mock.mock_current_context()"
    )


def test_a_gpu_with_no_memory_pools_still_runs(with_mock):
    output = with_mock(
        KERNEL + "variable('mock_has_pools').value = 0\n"
        "fill[1](np.zeros(8, np.float32), 8), fill[1](tw.to_device(np.zeros(8, np.float32)), 8)\n"
        "print(log.value.decode(), variable('mock_live_objects').value)"
    )
    assert output.count("launch") == output.count("stall to free") == 2 and output.endswith(" 0\n")


@pytest.mark.parametrize(("driver", "newest"), [(12000, "8.0"), (12020, "8.1"), (12030, "8.3")])
def test_ptx_is_no_newer_than_the_driver(with_mock, driver, newest):
    output = with_mock(
        KERNEL + f"variable('mock_driver_version').value = {driver}\n"
        "half = np.zeros((256, 256), np.float16)\n"
        "with tw.backend('cuda', device=1):\n"
        "    print(tw.compile(add_product, [half, half], half.astype(np.float32)).source)"
    )
    assert re.match(r"\.version (\S+)", output)[1] == newest


def test_a_driver_with_no_gpu_leaves_the_cpu_and_says_so(with_mock):
    output = with_mock(
        "variable('mock_device_count').value = 0\n"
        "import tilewright as tw\n"
        "print(tw.backends(), tw.to_device([1]).device)"
    )
    assert "['cpu', 'sim'] cpu" in output
    assert "no CUDA-capable device is detected" in output


def test_the_real_runtime_has_every_function():
    require_linux()
    pathfinder = pytest.importorskip("cuda.pathfinder")
    runtime = pathfinder.load_nvidia_dynamic_lib("cudart").abs_path
    script = (
        "import sys, tilewright as tw\n"
        "try: tw._core.open_cuda(sys.argv[1].encode())\n"
        "except tw.TileRuntimeError as error: print(error)"
    )
    complaint = subprocess.check_output([sys.executable, "-c", script, runtime], text=True)
    assert re.fullmatch(r"|.*(driver|device).*\n", complaint)
