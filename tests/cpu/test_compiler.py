"""Running the C compiler, and the disk cache."""

import ctypes
import gc
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright._host import cache, cpu_compiler


def source(answer):
    return f"// flags:\nint tilewright_entry(void) {{ return {answer}; }}\n"


def run(answer, timeout=None):
    (library,) = cpu_compiler.load_all([source(answer)], timeout)
    return ctypes.CFUNCTYPE(ctypes.c_int)(library.address)()


def entries():
    return sorted(cache.directory().glob("*/*"))


class Compiler:
    """A script in front of the real compiler, which counts its runs."""

    def __init__(self, folder):
        self.path, self.log = folder / "my cc", folder / "log"
        self.log.touch()
        self.write(f'exec {shutil.which("cc") or shutil.which("gcc")} "$@"')

    def write(self, command):
        self.path.write_text(f"#!/bin/sh\necho >> {shlex.quote(str(self.log))}\n{command}\n")
        self.path.chmod(0o700)

    @property
    def runs(self):
        return len(self.log.read_text())


@pytest.fixture(autouse=True)
def compiler(tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "a cache, with 'spaces'"))
    monkeypatch.setenv("CC", shlex.quote(str(compiler.path)))
    return compiler


def test_only_an_unchanged_request_hits(compiler, monkeypatch):
    assert (run(1), run(1), compiler.runs) == (1, 1, 1)
    assert (run(2), compiler.runs) == (2, 2)
    os.utime(compiler.path, (0, 0))
    assert (run(1), compiler.runs) == (1, 3)
    for answer in 3, 4:
        monkeypatch.setenv("CC", shlex.join([str(compiler.path), f"-DANSWER={answer}"]))
        assert run("ANSWER") == answer


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:700] + b"x" + data[701:]],
)
def test_a_damaged_entry_is_built_again(compiler, damage):
    run(5)
    (entry,) = entries()
    damaged = damage(entry.read_bytes())
    entry.unlink()
    entry.write_bytes(damaged)
    assert (run(5), run(5), compiler.runs) == (5, 5, 2)


def test_an_entry_under_the_wrong_name_is_ignored():
    first, second = cache.make_key([1]), cache.make_key([2])
    cache.store(first, b"one").replace(cache.store(second, b"two"))
    assert cache.find(second) is None


def test_a_cache_that_cannot_be_made_is_done_without(compiler, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(compiler.log / "below a file"))
    assert run(6) == 6


def test_the_cache_is_private(compiler):
    run(7)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [cache.directory(), *entries()])
    cache.directory().chmod(0o777)
    assert (run(7), compiler.runs) == (7, 2)


def test_the_least_recently_used_entries_make_room():
    keys = [f"00{number}" for number in range(4)]
    for age, key in enumerate(keys[:3]):
        os.utime(cache.store(key, bytes(600_000)), (age, age))
    cache.find(keys[0])
    cache.store(keys[3], bytes(600_000))
    assert [cache.find(key) is not None for key in keys] == [True, False, True, True]


def test_many_processes_share_one_cache():
    script = (
        "import ctypes, sys; from tilewright._host.cpu_compiler import load_all;"
        "library, = load_all(sys.argv[1:], None);"
        "sys.exit(ctypes.CFUNCTYPE(ctypes.c_int)(library.address)())"
    )
    processes = [subprocess.Popen([sys.executable, "-c", script, source(8)]) for _ in range(4)]
    assert [process.wait() for process in processes] == [8] * 4
    assert len({entry.stem for entry in entries()}) == 1


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"CC": "no-such-compiler"}, "no-such-compiler"),
        ({"CC": "", "PATH": ""}, "none is on PATH"),
        ({"CC": "'cc"}, "quotation"),
    ],
)
def test_a_missing_compiler(monkeypatch, settings, cause):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tw.TileCompilerExecutionError, match=f"{cause}.*Install gcc or clang"):
        run(9)


@pytest.mark.parametrize(
    ("release", "command"),
    [
        ({"ID": "linuxmint", "ID_LIKE": "ubuntu debian"}, "`apt-get install gcc`"),
        ({"ID": "alpine"}, "`apk add gcc`"),
        ({"ID": "linux"}, "package manager"),
        (None, "`xcode-select --install`"),
    ],
)
def test_a_cold_cache_says_how_to_install_a_compiler(monkeypatch, release, command):
    monkeypatch.setattr(sys, "platform", "darwin" if release is None else "linux")
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release or {"ID": ""})
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(tw.TileCompilerExecutionError, match=f"not in the cache at.*{command}"):
        run(9)


SERVICE = """
import numpy as np, tilewright as tw

@tw.jit
def centre(x):
    return x - x.mean()

print(centre(np.arange(3.0)))
"""


def test_a_filled_cache_needs_no_compiler_and_no_writing(tmp_path):
    (tmp_path / "service.py").write_text(SERVICE)

    def serve(**settings):
        environment = os.environ | {"TILEWRIGHT_BACKEND": "cpu"} | settings
        return subprocess.check_output([sys.executable, tmp_path / "service.py"], env=environment)

    assert serve() == b"[-1.  0.  1.]\n"
    stored = [cache.directory(), *cache.directory().rglob("*")]
    for path in stored:
        path.chmod(0o500)
    assert serve(CC="", PATH="", TMPDIR=str(tmp_path / "none")) == b"[-1.  0.  1.]\n"
    assert [cache.directory(), *cache.directory().rglob("*")] == stored
    for path in stored:
        path.chmod(0o700)


# It becomes `nobody` after its imports, as the interpreter may be in a folder that only root reads.
IMAGE = """
import os, subprocess
import numpy as np, tilewright as tw
from tilewright._host import trials

def serve():
    @tw.autotune([{"T": 4}, {"T": 8}])
    @tw.kernel
    def double(x, T: tw.Constant[int]):
        tw.store(x, 0, 2 * tw.load(x, 0, T))

    @tw.jit
    def centre(x):
        return x - x.mean()

    x = np.arange(3.0)
    double[1](x)
    print(centre(x))

serve()
subprocess.run(["chmod", "-R", "a+rX", os.environ["TILEWRIGHT_CACHE_DIR"]], check=True)
os.environ["PATH"] = ""
trials._measure = None  # nothing may be timed again
os.setgid(65534)
os.setuid(65534)
serve()
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_an_unprivileged_user_runs_on_what_root_compiled_and_tuned():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder, "image.py").write_text(IMAGE)
        settings = {"TILEWRIGHT_BACKEND": "cpu", "TILEWRIGHT_CACHE_DIR": folder, "CC": ""}
        command = [sys.executable, f"{folder}/image.py"]
        assert subprocess.check_output(command, env=os.environ | settings) == b"[-2.  0.  2.]\n" * 2
        assert sorted(os.listdir(folder)) == ["image.py", "kernels-0", "tuning-0"]


@pytest.mark.skipif(os.geteuid() != 0, reason="the cache must belong to root")
def test_another_user_reads_only_roots_private_cache(compiler, monkeypatch):
    run(13)
    roots = cache.directory()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert (run(13), compiler.runs) == (13, 1)
    roots.chmod(0o777)
    assert (run(13), compiler.runs) == (13, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_unreachable_kernels_are_unloaded():
    def loaded():
        gc.collect()
        lines = Path("/proc/self/maps").read_text().splitlines()
        return len({line.rpartition("/")[2] for line in lines if str(cache.directory()) in line})

    def adder(amount):
        return tw.kernel(lambda x: tw.store(x, 0, tw.load(x, 0, 1) + amount))

    x, kernels = np.zeros(1), [adder(1), adder(1), adder(2)]
    with tw.backend("cpu"):
        for position in range(3):
            kernels[position][1](x)
        assert loaded() == 2
        del kernels[1:]
        assert loaded() == 1
        kernels.pop()[1](x)
        assert (loaded(), x) == (0, 5)


def test_a_compiler_that_fails_is_quoted(compiler):
    compiler.write("echo out of cheese; exit 3")
    with pytest.raises(tw.TileCompilerExecutionError, match=r"(?s)status 3.*out of cheese"):
        run(10)
    assert not entries()


def test_the_cache_stands_in_for_a_compiler_that_fails(compiler):
    """As `cc` does on a Mac with no developer tools."""
    run(14)
    compiler.write("exit 1")
    assert (run(14), compiler.runs) == (14, 2)


def test_a_compiler_that_hangs_is_stopped(compiler):
    compiler.write("sleep 1000")
    with pytest.raises(tw.TileCompilerTimeoutError, match="compiler_timeout"):
        run(11, timeout=0.1)


@pytest.mark.parametrize("setting", ["0", "-2", "many"])
def test_a_bad_thread_count_is_refused(monkeypatch, setting):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", setting)
    with pytest.raises(tw.TileValueError, match="TILEWRIGHT_NUM_THREADS"):
        run(12)
