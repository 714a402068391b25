"""Compiling in a process that is ending, is interrupted, or whose files have changed under it."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

PRELUDE = """
import atexit, os, pathlib, sys, threading, time
import numpy as np
import tilewright as tw

@tw.jit
def several_kernels(x):
    return tw.sum(x @ x @ x)

def work():
    @tw.autotune([{"TILE": 2}, {"TILE": 4}])
    @tw.kernel
    def fill(out, TILE: tw.Constant[int]):
        tw.store(out, (0,), tw.ones((TILE,), out.dtype))

    out = np.zeros(2)
    fill[1](out)
    print(several_kernels(np.ones((200, 200))), out.sum())
"""


def start(folder, script, **settings):
    (folder / "main.py").write_text(script)
    environment = os.environ | {"TILEWRIGHT_BACKEND": "cpu", "TILEWRIGHT_CACHE_DIR": str(folder)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-B", "main.py"]
    return subprocess.Popen(command, cwd=folder, env=environment | settings, **options)


def output(folder, script):
    return start(folder, script).communicate(timeout=100)[0].strip()


@pytest.mark.parametrize(
    "ending",
    [
        "atexit.register(work)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()",
    ],
)
def test_a_first_call_after_the_main_thread_has_ended(tmp_path, ending):
    assert output(tmp_path, PRELUDE + ending) == f"{200.0**4} 2.0"


def test_ctrl_c_stops_the_c_compilers(tmp_path):
    compiler, started = tmp_path / "cc", tmp_path / "started"
    compiler.write_text(f"#!/bin/sh\necho $$ >> {started}\nexec sleep 1000\n")
    compiler.chmod(0o700)
    script = PRELUDE + "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    process = start(tmp_path, script + "several_kernels(np.ones((200, 200)))", CC=str(compiler))
    while not started.exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=100)[0]
    for pid in started.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


HELPER = "def scale(x, twice):\n    if twice:\n        x = x * 2\n    x = x + 1\n    return x\n"
USE_HELPER = """
import numpy as np, tilewright as tw
@tw.jit
def scaled(x):
    return helper.scale(x, False)
try:
    print(scaled(np.ones(1))[0])
except tw.TileSyntaxError as error:
    print("refused" if "has been edited" in str(error) else error)
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("+ 1", "+ 5", "refused"),
        ("    x = x + 1", "        x = x + 1", "refused"),
        ("def scale", "# Moved down.\n\n\ndef scale", "2.0"),
    ],
)
def test_a_helper_is_checked_by_its_code_whatever_its_files_date(tmp_path, old, new, expected):
    (tmp_path / "helper.py").write_text(HELPER)
    edit = f"""
    import os, pathlib, helper
    pathlib.Path("helper.py").write_text({HELPER.replace(old, new)!r})
    os.utime("helper.py", (0, 0))
    """
    assert output(tmp_path, textwrap.dedent(edit) + USE_HELPER) == expected


def test_a_helper_that_an_import_hook_has_instrumented_is_accepted(tmp_path):
    (tmp_path / "helper.py").write_text(HELPER)
    hook = """
    import ast, importlib.machinery, importlib.util
    class Loader(importlib.machinery.SourceFileLoader):
        def source_to_code(self, data, path):
            tree = ast.parse(data)
            tree.body[0].body.insert(0, ast.parse("checked = True").body[0])
            return compile(tree, path, "exec")
    loader = Loader("helper", "helper.py")
    helper = importlib.util.module_from_spec(importlib.util.spec_from_loader("helper", loader))
    loader.exec_module(helper)
    """
    assert output(tmp_path, textwrap.dedent(hook) + USE_HELPER) == "2.0"
