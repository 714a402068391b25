"""Exported C on the CPU. tests/integration/test_exported_gpu_code.py has the GPU's."""

import ctypes
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import kernels
import numpy as np
import pytest
from exporting import (
    BAD_ARGUMENT,
    CC,
    FAILED,
    OK,
    UNSUPPORTED,
    Exported,
    as_tensor,
    check_example_output,
    run_example,
)

import tilewright as tw
from tilewright._command import main

F32 = tw.float32
ROWS = tw.Dim("rows", 0, 1000)
Matrix = tw.Tensor[(ROWS, 8), F32]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def test_the_example_runs_in_a_c_program_with_an_empty_environment(tmp_path):
    check_example_output(run_example(tmp_path, "cpu").stdout)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs AVX2 to be optional")
@pytest.mark.parametrize(("machine", "feature"), [("avx2", "avx2"), ("avx512-vnni", "avx512vnni")])
def test_a_processor_that_lacks_the_instructions_gets_an_error(tmp_path, machine, feature):
    all_but_one = f'-D__builtin_cpu_supports(name)=__builtin_strcmp(name, "{feature}")'
    done = run_example(tmp_path, f"cpu:{machine}", all_but_one)
    assert (done.returncode, done.stdout) == (UNSUPPORTED, "")
    best = "portable" if machine == "avx2" else "avx512"
    assert f"needs {machine}, which this processor lacks; export it for cpu:{best}\n" in done.stderr


class Layer(NamedTuple):
    weight: object
    scale: object

    @tw.jit
    def apply(self, x: Matrix):
        return x @ self.weight * self.scale


def plain(x: Matrix, layer, total, steps, count, axis):
    """Host loops and branches, an update, a check, and integers in each of their three roles."""
    assert steps < 50, 'not so "many"??/'
    for _ in range(steps):
        x = np.tanh(x @ layer.weight * layer.scale)
        if x.sum() > 0:
            x = -x
    total += x.sum(0)
    return x, {"ramp": np.arange(count), "*/ sums": layer.weight.sum(axis)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    layer = Layer(tw.Tensor[(8, 8), F32], 0.5)
    examples = {"layer": layer, "total": tw.Tensor[8, F32], "steps": 1, "count": 3, "axis": 1}
    return Exported(tmp_path_factory.mktemp("model"), tw.jit(plain), **examples)


def model_arguments(rows=5, steps=2, count=4):
    results = np.zeros((rows, 8), np.float32), np.zeros(count, np.int64), np.zeros(8, np.float32)
    names = "x", "weight", "scale", "total", "steps", "count", "axis", "y", "ramp", "sums"
    values = normal(rows, 8), normal(8, 8), 0.25, normal(8), steps, count, 1, *results
    return dict(zip(names, values, strict=True))


def check_model(model, rows, steps, count):
    given = model_arguments(rows, steps, count)
    total = given["total"].copy()
    y, rest = plain(given["x"], Layer(given["weight"], 0.25), total, steps, count, 1)
    assert model(*given.values()) == (OK, "")
    for name, expected in zip(
        ("total", "y", "ramp", "sums"), (total, y, *rest.values()), strict=True
    ):
        np.testing.assert_allclose(given[name], expected, 1e-4, 1e-4)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (77, 3, 100), (1000, 0, 5), (0, 2, 0)])
def test_one_export_serves_every_size(model, sizes):
    check_model(model, *sizes)


def test_threads_call_at_once(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check_model(model, rows, 2, 3), range(900, 920)))


def test_the_header_describes_each_parameter(model):
    words = " ".join(model.header.split())
    assert "x float32[rows, 8], read" in words and "total float32[8], written" in words
    assert "axis int32; it must be 1" in words and "result_1_ramp int64[count], a result" in words
    assert "count int32; a size, so it cannot be negative" in words
    assert "const DLTensor *layer_weight, double layer_scale," in words


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("x", None, "'x' is NULL"),
        (
            "x",
            np.zeros((5, 8)),
            "'x' is a float64 array of rank 2, but it must be float32 of rank 2",
        ),
        ("x", normal(40), "rank 1, but it must be"),
        ("x", normal(5, 9), "'x' has shape[1] = 9, but it must be 8"),
        ("x", normal(1001, 8), "rows would be 1001, outside its range [0, 1000]"),
        ("x", normal(5, 16)[:, ::2], "'x' must be row-major"),
        ("x", as_tensor(normal(5, 8), data=None), "fit no memory"),
        ("x", as_tensor(normal(5, 8), shape=None), "has a shape that is NULL"),
        ("x", as_tensor(normal(5, 8), shape=(ctypes.c_int64 * 2)(-1, 8)), "fit no memory"),
        ("x", as_tensor(normal(5, 8), ndim=99), "has 99 axes"),
        ("x", as_tensor(normal(5, 8), lanes=4), "unsupported dtype"),
        ("x", as_tensor(normal(6, 8)[:5], byte_offset=2), "no multiple of 4"),
        ("x", as_tensor(normal(5, 8), device_type=2), "but the call runs on cpu"),
        ("weight", normal(8, 4), "'layer.weight' has shape[1] = 4"),
        ("count", -1, "'count' is -1, but it is a size"),
        ("axis", 0, "'axis' is 0, but the code was specialised on 1"),
        ("y", normal(6, 8), "'result[0]' has shape[0] = 6, but it must be 5"),
        ("y", normal(41)[1:].reshape(5, 8), "must start at a multiple of 16 bytes"),
        ("ramp", np.zeros(4, np.int32), "'result[1]['ramp']' is a int32 array"),
        ("y", lambda given: given["x"], "is a result, so it may not overlap 'x'"),
        ("total", lambda given: given["x"][2], "'total' is written, so it may not overlap 'x'"),
    ],
)
def test_a_wrong_argument_gets_an_error_and_changes_nothing(model, name, value, cause):
    given = model_arguments()
    total = given["total"]
    status, message = model(*(given | {name: value(given) if callable(value) else value}).values())
    assert status == BAD_ARGUMENT and cause in message
    assert np.array_equal(total, normal(8)) and not given["sums"].any()


def test_arrays_that_are_only_read_may_overlap(model):
    given = model_arguments(rows=8)
    assert model(*(given | {"weight": given["x"]}).values()) == (OK, "")
    np.testing.assert_allclose(given["sums"], given["x"].sum(1), 1e-5)


def test_an_assertion_fails_at_its_line(model):
    status, message = model(*model_arguments(steps=50).values())
    assert status == FAILED and message.startswith("test_export.py:")
    assert 'not so "many"??/' in message


def test_a_kernel_takes_any_view_and_the_callers_grid(tmp_path):
    x = tw.Tensor[1, F32]
    add = Exported(tmp_path, kernels.add, x, x, x, 16)
    a, b = normal(2, 100)
    out = np.zeros(100, np.float32)
    assert add(a, b, out, (7, 1, 1)) == (OK, "") and np.array_equal(out, a + b)
    expected = a[::2] + b[::-2]
    assert add(a[::2], b[::-2], a[::2], (4, 1, 1)) == (OK, "") and np.array_equal(a[::2], expected)
    assert add(a, a, out, (7, 0, 1)) == (OK, "") and not np.array_equal(out, a + a)
    assert "-1 blocks along axis 2" in add(a, b, out, (1, 1, -1))[1]
    assert add(a, b, out, None) == (BAD_ARGUMENT, "the grid is NULL")


def test_a_kernel_with_a_list_numbers_a_print_and_a_grid_of_dims(tmp_path, capfd):
    @tw.kernel
    def weigh(out: Matrix, arrays, int: tw.float16, default: bool, error: tw.int64):
        total = tw.zeros((4, 8), F32)
        for number in range(len(arrays)):
            total += tw.load(arrays[number], (tw.bid(0), 0), (4, 8)) * int
        tw.store(out, (tw.bid(0), 0), -total if default else total)
        tw.assert_(error != 0, "zero")
        if tw.bid(0) == 0:
            print("got", error)

    examples = {"arrays": [tw.Tensor[(4, 8), F32]], "int": 1.0, "default": False, "error": 0}
    exported = Exported(tmp_path, weigh, **examples, grid=tw.cdiv(ROWS, 4))
    out, arrays = np.zeros((9, 8), np.float32), [*normal(3, 9, 8)]
    assert exported(out, arrays, 3, 0.1, True, 1 << 40) == (OK, "")
    np.testing.assert_allclose(out, -sum(arrays) * np.float16(0.1), atol=1e-6)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == f"got {1 << 40}\n"
    assert exported(out, arrays, 3, 1, True, 0)[0] == FAILED
    assert "one array or more" in exported(out, arrays, 0, 1, True, 1)[1]
    assert "'arrays[1]' is a float64" in exported(out, [out, np.zeros((9, 8))], 2, 1, True, 1)[1]


@tw.jit
def double(x):
    return 2 * x


@pytest.mark.parametrize(
    ("function", "args", "options", "cause"),
    [
        (plain, [], {}, "under @tw.kernel or @tw.jit"),
        (double, [], {}, "'x'"),
        (double, [Matrix], {}, "the dim rows is in an argument's shape, but in no annotation"),
        (double, [normal(4)], {"grid": 1}, "takes no grid"),
        (double, [normal(4)], {"target": "z80"}, "'cpu:avx2'"),
        (double, [normal(4)], {"target": "cpu:z80"}, "not a kind of processor"),
        (double, [normal(4)], {"name": "../up"}, "cannot name a C function"),
        (tw.jit(lambda x: x), [normal(4)], {}, "give one with name="),
        (kernels.add, [*normal(3, 4), 4], {"grid": ROWS}, "the dim rows is in the grid"),
        (kernels.add, [*normal(3, 4), 4], {"grid": (1, 2.5)}, "up to three integers or dims"),
    ],
)
def test_what_cannot_be_exported_writes_nothing(tmp_path, function, args, options, cause):
    with pytest.raises(tw.TileError, match=cause):
        tw.export(function, *args, directory=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_method_takes_its_objects_fields_first(tmp_path):
    header, _ = tw.export(Layer(normal(8, 8), 0.5).apply, directory=tmp_path)
    words = " ".join(header.read_text().split())
    assert "tw_apply( const DLTensor *self_weight, double self_scale, const DLTensor *x," in words


@pytest.mark.parametrize("flag", ["-Ofast", "-ffinite-math-only"])
def test_flags_that_change_results_are_refused(tmp_path, flag):
    _, source = tw.export(double, normal(4), directory=tmp_path)
    done = subprocess.run([*CC, flag, "-E", source], capture_output=True, text=True)
    assert done.returncode and "would change its results" in done.stderr


def test_what_needs_python_is_left_out_with_a_warning(tmp_path):
    @tw.jit
    def noisy(x):
        print(x)
        return x + 1

    with pytest.warns(tw.TileWarning, match="leaves out"):
        tw.export(noisy, normal(4), directory=tmp_path)


def test_a_name_that_hides_a_system_header_gets_a_warning(tmp_path):
    with pytest.warns(tw.TileWarning, match="would hide the system's <features.h>"):
        tw.export(double, normal(4), directory=tmp_path, name="features")


def test_parameters_may_have_the_names_of_the_c_librarys_macros(tmp_path):
    def scale(x, complex, NAN):
        return x * complex + NAN

    header, _ = tw.export(tw.jit(scale), normal(4), 1.0, 1.0, directory=tmp_path)
    program = f'#include <complex.h>\n#include <math.h>\n#include "{header}"\n'
    subprocess.run([*CC, "-fsyntax-only", "-x", "c", "-"], input=program, text=True, check=True)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    words = ["export", f"{kernels.__file__}:add", "--target", "a100", "-o", str(tmp_path)]
    words += [f"--arg={name}=float16[n]" for name in ("x", "y", "out")] + [
        "--arg=T=64",
        "--dim=n=8",
    ]
    assert main([*words, "--name", "plus"]) == 0
    assert capsys.readouterr().out.split() == [str(tmp_path / "plus.h"), str(tmp_path / "plus.c")]
    assert "out  float16[:], written" in (tmp_path / "plus.h").read_text()
    assert main([*words, "--dim", "m=1"]) == 1 and "leave out --dim m" in capsys.readouterr().err
