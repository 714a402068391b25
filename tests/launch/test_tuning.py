"""`tw.autotune`, `tw.tune` and `tw.benchmark`. Configs differ ten-thousandfold in their work."""

import json
import shutil
import sys
from pathlib import Path

import kernels
import numpy as np
import pytest

import tilewright as tw
from tilewright._host import cache, timing, trials, tuning_results


@pytest.fixture(autouse=True)
def measured(monkeypatch, tmp_path):
    """The trials that were really timed. Each test starts with none on disk."""
    calls, measure = [], trials._measure
    shared = cache.directory
    monkeypatch.setattr(
        cache,
        "directory",
        lambda kind="kernels": shared() if kind == "kernels" else tmp_path / kind,
    )
    monkeypatch.setattr(trials, "_BUDGET_SECONDS", 0.001)
    monkeypatch.setattr(trials, "_measure", lambda *given: calls.append(0) or measure(*given))
    return calls


def add_trips(x, TRIPS: tw.Constant[int], scratch, TILE: tw.Constant[int] = 8):
    tw.static_assert(TRIPS > 0, "needs a trip")
    i = (tw.bid(0),)
    for _ in range(TRIPS):
        tw.atomic_add(scratch, 0, 1)
    tw.store(x, i, tw.load(x, i, (TILE,)) + TRIPS)


CONFIGS = [{"TRIPS": 20000}, {"TRIPS": 0}, {"TRIPS": 2, "num_warps": 2}]


def tuned(configs=CONFIGS, **options):
    return tw.autotune(configs, **options)(tw.kernel(add_trips))


def zeros(length=8, dtype=np.int32):
    return np.zeros(length, dtype)


@pytest.mark.parametrize("place", [np.asarray, tw.to_device])
def test_the_fastest_config_runs_exactly_once(backend, place):
    x, scratch = place(zeros()), place(zeros(1))
    tuned()[1](x, scratch)
    assert (np.asarray(x).tolist(), np.asarray(scratch).tolist()) == ([2] * 8, [2])


def test_the_grid_may_follow_the_config(backend):
    kernel = tuned([{"TRIPS": 1, "TILE": 4}, {"TRIPS": 1, "TILE": 16}])
    x = zeros(32)
    kernel[lambda config: 32 // config["TILE"]](x, scratch=zeros(1))
    tw.launch(None, lambda config: (32 // config["TILE"],), kernel, (x, zeros(1)))
    assert (x == 2).all()


@pytest.mark.parametrize(
    ("key", "searches"), [(None, 3), (["x"], 2), ((), 1), (lambda x, scratch: len(x) > 99, 1)]
)
def test_the_key_decides_when_to_tune_again(measured, key, searches):
    kernel = tuned(key=key)
    with tw.backend("cpu"):
        for lengths in [(8, 1), (8, 1), (16, 1), (16, 2), (8, 1)]:
            kernel[1](*map(zeros, lengths))
    assert len(measured) == 2 * searches


def test_results_are_kept_on_disk_by_device_dtype_and_code(measured):
    def timed(name, dtype=np.int32, configs=CONFIGS, **options):
        measured.clear()
        with tw.backend(name, **options):
            tuned(configs)[1](zeros(dtype=dtype), zeros(1))
        return len(measured)

    assert [timed("cpu"), timed("cpu"), timed("cpu", np.int64)] == [2, 0, 2]
    assert [timed("sim"), timed("sim", device=1), timed("sim", target="a100")] == [2, 0, 2]
    assert timed("cpu", configs=[*CONFIGS, {"TRIPS": 3}]) == 1


def test_times_on_disk_are_not_taken_for_another_grid_or_mixed_across_sizes(measured):
    def timed(configs, blocks, **options):
        measured.clear()
        with tw.backend("sim"):
            tuned(configs, **options)[blocks](zeros(8 * blocks if options else 8), zeros(1))
        return len(measured)

    two, three = ([{"TRIPS": trips} for trips in range(1, stop)] for stop in (3, 4))
    assert [timed(two, 1), timed(two, 1), timed(two, 4)] == [2, 0, 2]
    assert [timed(two, 1, key=()), timed(two, 4, key=()), timed(three, 4, key=())] == [2, 0, 3]


def tune_on_sim():
    x = zeros()
    with tw.backend("sim"):
        tuned([{"TRIPS": 1}, {"TRIPS": 2}])[1](x, zeros(1))
    assert x[0] in (1, 2)
    return sorted(cache.directory("tuning").iterdir())


def test_results_of_version_1_are_read(measured):
    sample = Path(__file__).with_name("tuning_result_v1.json")
    first, _ = tune_on_sim()
    assert json.loads(first.read_text()).keys() == json.loads(sample.read_text()).keys()
    shutil.copy(sample, first)
    assert tuning_results.recall(first.stem) == [15e-6, 16e-6, 22.5e-6]
    tune_on_sim()
    assert len(measured) == 2


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [
        ('{"version": 2, "seconds": [1.0]}', False),
        ('{"version": 1, "seco', True),
        ('{"version": 1, "seconds": []}', True),
        ('{"version": 1, "seconds": [NaN, "1"]}', True),
        ("[1]", True),
    ],
)
def test_a_damaged_result_is_replaced_and_a_later_one_left_alone(measured, text, is_replaced):
    first, _ = tune_on_sim()
    first.write_text(text)
    tune_on_sim()
    assert (len(measured), first.read_text() != text) == (3, is_replaced)


def test_a_config_may_leave_a_constant_at_its_default_and_nan_is_one_value(monkeypatch):
    @tw.autotune([{"TILE": 8}, {}])
    @tw.kernel
    def fill(x, TILE: tw.Constant[int] = 4, value: tw.Constant[float] = 0.0):
        tw.store(x, (0,), tw.full((TILE,), value, x.dtype))

    x = np.zeros(4, np.float32)
    fill[1](x, float("nan"))
    monkeypatch.delattr(trials, "run_trials")
    fill[1](x, float("nan"))
    assert np.isnan(x).all()


def test_if_no_config_works_the_first_error_is_raised():
    with pytest.raises(tw.TileStaticAssertionError, match="needs a trip"):
        tuned([{"TRIPS": 0}, {"TRIPS": -1}])[1](zeros(), zeros(1))


def attention_call():
    q = np.ones((1, 128, 32), np.float16)
    return kernels.attention, (1, 1), (q, q, q, q.copy(), 0.2, 32, 128, 64, False)


def paired_call():
    a = np.ones((256, 128), np.float16)
    kernel = kernels.matmul.replace_hints(num_ctas=2)
    return kernel, (1, 1), (a, a[:128], a.copy(), 256, 128, 64)


@pytest.mark.parametrize("mark_is_faster", [True, False])
@pytest.mark.parametrize(
    ("target", "make_call", "mark"),
    [("h100", attention_call, "bar.arrive"), ("b200", paired_call, "cta_group::2")],
)
def test_tuning_chooses_turns_and_pairs(monkeypatch, target, make_call, mark, mark_is_faster):
    def measure(trial, *_):
        has_mark = mark in tw.compile(trial.kernel, *trial.args).source
        return [1.0 if has_mark == mark_is_faster else 2.0]

    monkeypatch.setattr(trials, "_measure", measure)
    kernel, grid, arguments = make_call()
    kernel = tw.autotune([{"num_stages": 2}, {"num_stages": 3}])(kernel)
    with tw.backend("sim", target=target):
        kernel[grid](*arguments)
        assert (mark in tw.compile(kernel, *arguments).source) == mark_is_faster
    assert kernel.best_config == {"num_stages": 2}
    assert ("no turns or pairs" in repr(kernel)) != mark_is_faster


def test_trials_print_nothing(backend, capsys):
    @tw.autotune([{"num_warps": 1}, {"num_warps": 2}])
    @tw.kernel
    def hello():
        print("hello")

    hello[1]()
    assert capsys.readouterr() == ("hello\n", "")


def test_a_terminal_gets_a_progress_bar(monkeypatch, capsys):
    pytest.importorskip("rich")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    tuned()[1](zeros(), zeros(1))
    assert "Tuning add_trips" in capsys.readouterr().err


def test_compile_shows_the_chosen_config():
    kernel, arguments = tuned(), (zeros(), zeros(1))
    assert "20000" in tw.compile(kernel, *arguments).ir
    kernel[1](*arguments)
    assert "20000" not in tw.compile(kernel, *arguments).ir


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: tuned([]), "at least one"),
        (lambda: tuned({"TRIPS": [1, 2]}), "list of dicts"),
        (lambda: tuned([{"TRIP": 1}]), "'TRIP', which is neither"),
        (lambda: tuned([{"TRIPS": 1}, {"TILE": 4}]), "some configs set 'TRIPS'"),
        (lambda: tuned([{"num_warps": 3}]), "power of two"),
        (lambda: tuned(key=["y"]), "key names 'y'"),
        (lambda: tw.autotune(CONFIGS)(add_trips), "goes above @tw.kernel"),
        (lambda: tuned()[1](zeros(), zeros(1), TRIPS=1), "set by the configs"),
        (lambda: tuned()[1](zeros()), "missing argument 'scratch'"),
        (lambda: tw.benchmark(None), "takes a function"),
    ],
)
def test_mistakes_say_what_to_do(mistake, cause):
    with pytest.raises(tw.TileError, match=cause):
        mistake()


def search(space, arguments, **options):
    kernel = tw.kernel(add_trips)
    return tw.tune.exhaustive_search(space, None, lambda _: (1,), kernel, arguments, **options)


def test_a_search_reports_every_config_and_launches_the_best_once(backend, capsys):
    x, scratch = zeros(), zeros(1)
    result = search([20000, 0, 2], lambda trips: (x, trips, scratch))
    assert (result.best.config, x[0], scratch[0]) == (2, 2, 2)
    assert [each.config for each in result.successes] == [20000, 2]
    assert [failure[:2] for failure in result.failures] == [(0, tw.TileStaticAssertionError)]
    assert capsys.readouterr().out == f"{result}\n"
    assert "2 succeeded, 1 failed" in str(result) and "needs a trip" in str(result)


def test_configs_with_their_own_arrays_each_get_a_launch(backend):
    outputs = {1: zeros(), 2: zeros()}
    search([1, 2], lambda trips: (outputs[trips], trips, zeros(1)), quiet=True)
    assert [outputs[1][0], outputs[2][0]] == [1, 2]


def test_a_bad_hint_fails_only_its_own_config():
    hints = lambda warps: {"num_warps": warps}  # noqa: E731
    result = search([3, 4], lambda _: (zeros(), 1, zeros(1)), hints_fn=hints, quiet=True)
    assert (result.best.config, result.failures[0][:2]) == (4, (3, tw.TileValueError))


def test_a_launch_that_outlasts_its_limit_fails():
    with tw.backend("sim"):
        arguments = lambda trips: (zeros(), trips, zeros(1))  # noqa: E731
        result = search([2**31 - 1, 1], arguments, single_run_timeout_sec=1)
    assert [failure[:2] for failure in result.failures] == [(2**31 - 1, TimeoutError)]


def test_benchmark_gives_the_median_and_leaves_out_the_first_call(monkeypatch):
    clock, durations = [0.0], iter([100, 1, 9, 2, 50, 3])
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(timing, "_gpu_queue", lambda: None)
    assert tw.benchmark(lambda: clock.append(clock.pop() + next(durations))) == 3
