"""The `cuda` back end's side of the CUDA Runtime, seen from mock_cudart.c.

test_cuda_runtime.py runs this file in a process of its own, in which the mock is the runtime.
"""

import ctypes
import gc
import itertools
import os
import re
import sys
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import kernels
import numpy as np
import pytest
from five_kernels import kernels_at_odd_sizes

import tilewright as tw

library = ctypes.CDLL("libcudart.so.13")


def variable(name):
    return ctypes.c_int.in_dll(library, f"mock_{name}")


def calls():
    """What was called since the last time."""
    log = (ctypes.c_char * 65536).in_dll(library, "mock_log")
    text, log.value = log.value.decode(), b""
    return text.splitlines()


def calls_of(launch):
    """Of its second run, when it is compiled and loaded, without the shape of the launch."""
    launch()
    calls()
    launch()
    return [re.sub(r"launch .* on device", "launch on", line) for line in calls()]


@pytest.fixture(autouse=True)
def leaves_nothing_behind():
    calls()
    yield
    for name in ("is_capturing", "capture_blocks", "is_busy"):
        variable(name).value = 0
    gc.collect()
    tw.synchronize()
    assert [variable(name).value for name in ("live_objects", "status", "capture_mode")] == [0] * 3
    assert library.mock_current_context() == 0 and variable("pool_count").value <= 2


@tw.kernel
def copy(x, out):
    tw.store(out, (0,), tw.load(x, (0,), (8,)))


def buffer(device=0, contents=None):
    with tw.backend("cuda", device=device):
        return tw.to_device(np.zeros(8, np.float32) if contents is None else contents)


def test_host_arrays_go_to_the_gpu_by_default_and_only_outputs_come_back():
    assert tw.backends()[-1] == "cuda"
    x, out = np.zeros(8, np.float32), np.zeros((5, 2**20), np.float32)[:, 0]
    assert calls_of(lambda: tw.launch(7, 1, copy, (x, out))) == [
        "copy there 32 bytes in stream 7",
        "copy there 20 bytes in stream 7",
        "launch on 0 in stream 7",
        "wait for stream 7",
        "copy back 20 bytes in stream 7",
        "wait for stream 7",
    ]


def test_device_arrays_are_only_queued_on_their_own_device():
    x = buffer(device=1)
    assert calls_of(lambda: copy[1](x, x)) == ["launch on 1 in stream 0"]
    with pytest.raises(tw.TileValueError, match="'x' is on cuda:1, but 'out' is on cuda:0"):
        copy[1](x, buffer())
    with pytest.raises(tw.TileValueError, match="devices 0 to 1"):
        buffer(device=2)


def test_parameters_arrive_as_the_ptx_declares_them():
    @tw.kernel
    def mixed(x, count, scale, big: tw.int64):
        tw.store(x, (count,), scale * tw.astype(big, tw.float32))

    arguments = buffer(), -3, 0.5, 2**40
    ptx = tw.compile(mixed, *arguments).source
    widths = [int(bits) // 8 for bits in re.findall(r"^\s*\.param \.\w(\d+)", ptx, re.MULTILINE)]
    sizes = (ctypes.c_int * 64).in_dll(library, "mock_parameter_bytes")
    sizes[: len(widths)] = widths
    mixed[2, 3, 4](*arguments)
    sizes[0] = 0
    rows = (ctypes.c_char * 128 * 64).in_dll(library, "mock_parameters")
    address = arguments[0].__cuda_array_interface__["data"][0]
    expected = [np.uint64(address), np.int32(-3), np.float32(0.5), np.int64(2**40)]
    sent = {row.raw[:width] for row, width in zip(rows, widths, strict=False)}
    assert sent >= {value.tobytes() for value in expected}
    threads = re.search(r"\.(?:req|max)ntid (\d+)", ptx)[1]
    assert any(line.startswith(f"launch 2x3x4 of {threads}x1x1") for line in calls())


def test_a_hopper_matmul_gets_tensor_maps_and_asks_for_its_shared_memory():
    a, b, c = (np.zeros(shape, np.float16) for shape in [(200, 520), (520, 264), (200, 264)])
    with tw.backend("cuda", device=1):
        kernels.matmul[2, 3](a, b, c, 128, 128, 64)
    log = "\n".join(calls())
    assert "load sm_90" in log
    assert "map 200x520 with pitch 1040" in log and "map 520x264 with pitch 528" in log
    allowed, used = re.findall(r"(\d+) shared bytes", log)
    assert int(allowed) == int(used) > 48 * 1024


@pytest.mark.parametrize(
    "stream",
    [
        9,
        np.uint64(9),
        SimpleNamespace(cuda_stream=9),
        SimpleNamespace(ptr=9),
        SimpleNamespace(handle=ctypes.c_void_p(9)),
        SimpleNamespace(__cuda_stream__=lambda: (0, 9)),
    ],
)
def test_every_librarys_stream_is_understood(stream):
    x = buffer()
    assert calls_of(lambda: tw.launch(stream, 1, copy, (x, x))) == ["launch on 0 in stream 9"]


def in_stream(array, stream):
    interface = array.__cuda_array_interface__ | {"stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface, owner=array)


def test_the_streams_of_an_array_interface_are_ordered_both_ways():
    x, out = in_stream(buffer(1), 5), in_stream(buffer(1), 6)
    assert calls_of(lambda: copy[1](x, x)) == ["launch on 1 in stream 5"]
    ordered = ["stream 5 follows 6", "launch on 1 in stream 5", "stream 6 follows 5"]
    assert calls_of(lambda: copy[1](x, out)) == ordered
    assert calls_of(lambda: tw.launch(5, 1, copy, (out, out))) == ordered


def test_an_interface_that_points_to_the_host_is_refused():
    host = np.zeros(8, np.float32)
    with pytest.raises(tw.TileValueError, match="on no GPU"):
        copy[1](SimpleNamespace(__cuda_array_interface__=host.__array_interface__), buffer())


class Lender:
    def __init__(self, device, *contents):
        self.buffer, self.streams = buffer(device, *contents), []
        self.__dlpack_device__ = self.buffer.__dlpack_device__

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self.buffer.__dlpack__(stream=-1, **options)


def test_a_dlpack_lender_is_told_the_stream_and_its_loan_outlasts_the_kernel():
    x = Lender(1)
    assert calls_of(lambda: copy[1](x, x)) == ["launch on 1 in stream 0", "wait for stream 0"]
    tw.launch(8, 1, copy, (x, x))
    assert [line.split()[0] for line in calls()] == ["launch"]
    assert x.streams == [1, 1, 1, 1, 8, 8]  # DLPack spells the default stream 1


def test_cupys_arrays_run_in_cupys_current_stream(monkeypatch):
    streams = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=40 + device))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=streams))
    x, own = type("ndarray", (Lender,), {"__module__": "cupy"})(1), buffer(1)
    assert calls_of(lambda: copy[1](x, x)) == ["launch on 1 in stream 41"]
    assert set(x.streams) == {-1}
    assert calls_of(lambda: copy[1](own, x)) == [
        "stream 41 follows 0",
        "launch on 1 in stream 41",
        "stream 0 follows 41",
    ]


def test_a_capture_sees_only_the_launch_or_is_refused():
    x, out, lent = in_stream(buffer(), 5), buffer(), Lender(0)
    variable("is_capturing").value = 1
    assert calls_of(lambda: copy[1](x, out)) == ["launch on 0 in stream 5"]
    assert calls_of(lambda: copy[1](x, lent)) == ["launch on 0 in stream 5"]
    with pytest.raises(tw.TileUnsupportedFeatureError, match="host arrays cannot be captured"):
        copy[1](x, np.zeros(8, np.float32))


def test_a_buffer_may_be_freed_during_a_capture():
    x = buffer()
    calls()
    variable("is_capturing").value = 1
    del x
    assert (calls(), variable("live_objects").value) == ([], 0)


def test_a_capture_that_the_default_stream_would_join_is_left_whole():
    x = buffer()
    variable("is_capturing").value = variable("capture_blocks").value = 1
    del x
    buffer()
    assert "ruin the capture" not in calls()


@tw.jit
def two_products(x):
    return x @ x @ x


def test_results_and_temporaries_come_from_the_pool():
    x = tw.to_device(np.zeros((512, 512), np.float16))
    assert calls_of(lambda: two_products(x)) == ["launch on 0 in stream 0"] * 2


def test_a_librarys_own_allocator_serves_its_temporaries(monkeypatch):
    def empty(shape, dtype):
        sizes.append(np.prod(shape) * dtype.itemsize)
        return ndarray(0, np.zeros(shape, dtype))

    streams = SimpleNamespace(get_current_stream=lambda device: SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=streams, empty=empty))
    ndarray = type("ndarray", (Lender,), {"__module__": "cupy", "device": nullcontext()})
    sizes = []
    assert type(two_products(ndarray(0, np.zeros((512, 512), np.float16)))) is ndarray
    assert sizes == [2**19, 2**19]


@pytest.mark.parametrize(
    "share",
    [lambda x: tw.launch(3, 1, copy, (x, x)), lambda x: x.__dlpack__(stream=-1)],
    ids=["another stream", "another library"],
)
def test_a_buffer_that_others_may_use_is_kept_until_the_device_is_idle(share):
    share(buffer())
    assert variable("live_objects").value == 1
    tw.synchronize()
    assert variable("live_objects").value == 0


def test_a_tensor_function_that_reads_data_back_is_not_captured():
    @tw.jit
    def clipped(x):
        return x / 2 if tw.max(x) > 1 else x

    x = in_stream(buffer(), 5)
    variable("is_capturing").value = 1
    with pytest.raises(tw.TileUnsupportedFeatureError, match="depend on data cannot be captured"):
        clipped(x)
    assert "wait for stream 5" not in calls()


def test_host_arrays_follow_the_current_device():
    x = np.zeros(8, np.float32)
    copy[1](x, x)
    library.cudaSetDevice(1)
    try:
        assert "launch on 1 in stream 0" in calls_of(lambda: copy[1](x, x))
        assert tw.to_device(x).device == "cuda:1"
    finally:
        library.cuCtxSetCurrent(None)


def test_the_table_of_a_list_stays_on_the_host_until_it_has_been_copied():
    @tw.kernel
    def clear(arrays):
        tw.store(arrays[0], (0,), 0)

    arrays, tables = [buffer(), buffer(), buffer()], []
    variable("is_busy").value = 1
    for array in arrays:
        clear[1]([array])
        tables.append(ctypes.c_void_p.in_dll(library, "mock_latest_source").value)
    assert [list((ctypes.c_int64 * 3).from_address(table)) for table in tables] == [
        [array._export_address(), 8, 1] for array in arrays
    ]
    variable("is_busy").value = 0
    clear[1](arrays)
    assert variable("live_objects").value == len(arrays) + 1  # the latest upload's event


def test_a_tensor_map_is_encoded_once_for_each_array_and_shape():
    with tw.backend("cuda", device=1):
        a, b, c, short = (tw.to_device(np.zeros((n, 256), np.float16)) for n in (256, 256, 256, 99))
    assert calls_of(lambda: kernels.matmul[2, 2](a, b, c, 128, 128, 64)) == [
        "launch on 1 in stream 0"
    ]
    kernels.matmul[2, 2](short, b, c, 128, 128, 64)
    assert [line for line in calls() if "map" in line] == ["map 99x256 with pitch 512"]


def test_a_forked_child_does_not_wait_for_its_parents_gpus():
    buffer(1)
    tw.synchronize()
    assert "wait for device 1" in calls()
    if (child := os.fork()) == 0:
        tw.synchronize()
        os._exit(len(calls()))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(("status", "advice"), [(3, "'spawn'"), (700, "'sim' back end")])
def test_errors_that_outlast_a_call_say_what_to_do(monkeypatch, status, advice):
    x = buffer()
    monkeypatch.setattr(variable("planted_status"), "value", status)
    variable("fail_at").value = 0
    with pytest.raises(tw.TileRuntimeError, match=advice):
        x.numpy()


@pytest.mark.parametrize(("place", "is_unloaded"), [(np.asarray, True), (tw.to_device, False)])
def test_code_that_a_stream_or_a_graph_may_hold_stays_loaded(place, is_unloaded):
    x = place(np.zeros(8, np.float32))
    copy.replace_hints()[1](x, x)
    gc.collect()
    assert ("unload" in calls()) == is_unloaded


def test_benchmark_reads_events_in_the_launchs_stream():
    x = buffer(1)
    assert tw.benchmark(lambda: tw.launch(3, 1, copy, (x, x))) == 3  # the mock's clock


def test_every_call_that_fails_is_reported_and_cleaned_up_after():
    def body(arrays, out, other):
        tw.store(out, (0,), tw.load(arrays[0], (0,), (8,)) + tw.load(other, (0,), (8,)))
        tw.assert_(tw.bid(0) == 0)

    other, failed = in_stream(buffer(1), 4), set()
    for countdown in itertools.count():
        arguments = [np.zeros(8, np.float32)], np.zeros(16, np.float32)[::2], other
        variable("fail_at").value, live = countdown, variable("live_objects").value
        kernel, message = tw.kernel(body), ""
        try:
            tw.launch(3, 1, kernel, arguments)
        except tw.TileRuntimeError as error:
            message = error.message
        variable("fail_at").value = -1
        names = [line.split()[1] for line in calls() if line.startswith("failed")]
        assert ("planted fault" in message) == bool(names)
        assert ("the assembler's words" in message) == (names == ["cudaLibraryLoadData"])
        tw.synchronize()
        assert (variable("live_objects").value, variable("status").value) == (live, 0)
        assert library.mock_current_context() == 0
        failed.update(names)
        if not names:
            break
    assert len(failed) >= 17


@pytest.mark.parametrize(("device", "target"), [(0, "a100"), (1, "h100")])
def test_analysis_reports_the_threads_and_shared_memory_that_a_launch_asks_for(device, target):
    for kernel, grid, arguments in kernels_at_odd_sizes().values():
        calls()
        with tw.backend("cuda", device=device):
            kernel[grid](*arguments)
        asked = re.findall(r"of (\d+)x1x1 with (\d+) shared bytes", "\n".join(calls()))
        report = tw.analyze(kernel, *arguments, grid=grid, target=target)
        assert asked == [(str(report.kernels[0].threads), str(report.peak["smem"]))]


# ---- Launches that overlap, and graphs ----


@tw.kernel
def waiting_copy(x, out):
    tw.grid_dependency_control_wait()
    tw.store(out, (0,), tw.load(x, (0,), (8,)))


@pytest.mark.parametrize(
    ("kernel", "device", "asks", "expected"),
    [
        (waiting_copy, 1, True, "dependent launch on 1 in stream 3"),
        (waiting_copy, 1, False, "launch on 1 in stream 3"),
        (waiting_copy, 0, True, "launch on 0 in stream 3"),
        (copy, 1, True, "launch on 1 in stream 3"),
    ],
)
def test_a_launch_overlaps_only_if_it_asks_and_waits_and_the_gpu_can(
    kernel, device, asks, expected
):
    x = in_stream(buffer(device), 3)
    options = {"programmatic_dependent_launch": asks}
    assert calls_of(lambda: tw.launch(3, 1, kernel, (x, x), **options)) == [expected]


def make_five_launches():
    @tw.jit
    def five_launches(x, out):
        for _ in range(5):
            copy[1](x, out)

    return five_launches


def kinds_of_calls(function, *arguments):
    calls()
    function(*arguments)
    return [line.split()[0] for line in calls() if not line.startswith(("load", "allow"))]


@pytest.mark.parametrize(("device", "programmatic"), [(0, 0), (1, 4)])
def test_the_third_like_call_is_one_graph(device, programmatic):
    function, x = make_five_launches(), in_stream(buffer(device), 5)
    one_by_one = ["dependent" if programmatic else "launch"] * 5
    assert [kinds_of_calls(function, x, x) for _ in range(2)] == [one_by_one] * 2
    graph = f"graph of 5 nodes and 4 edges, {programmatic} programmatic, in stream 5"
    function(x, x), function(x, x)
    assert calls() == ["instantiate", graph, graph]
    # Launches of one graph run in turn, so another stream must not share it.
    assert kinds_of_calls(function, *[in_stream(x.owner, 6)] * 2) == one_by_one
    variable("is_capturing").value = 1
    assert kinds_of_calls(function, x, x) == one_by_one


def test_a_graph_that_cannot_be_built_leaves_the_call_to_plain_launches():
    x, failed = in_stream(buffer(), 5), set()
    for countdown in range(24):
        function = make_five_launches()
        function(x, x), function(x, x), calls()
        variable("fail_at").value = countdown
        with suppress(tw.TileRuntimeError):
            function(x, x)
        variable("fail_at").value = -1
        log = calls()
        names = {line.split()[1] for line in log if line.startswith("failed cuGraph")}
        if names - {"cuGraphLaunch"}:
            assert sum(line.startswith("launch") for line in log) == 5
            assert kinds_of_calls(function, x, x) == ["launch"] * 5
        failed |= names
    assert len(failed) == 5


def test_calls_that_soon_stop_repeating_stop_getting_graphs():
    function, x, built = make_five_launches(), buffer(), 0
    for stream in range(2, 40):
        for _ in range(3):
            built += kinds_of_calls(function, *[in_stream(x, stream)] * 2).count("instantiate")
    assert built == 8
