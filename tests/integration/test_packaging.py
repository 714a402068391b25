"""An sdist is built, a wheel from that, and the wheel is used from an empty environment."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import manual
import pytest

ROOT = Path(__file__).parents[2]
CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("build") / "source"
    products = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "*.so", "__pycache__")
    shutil.copytree(ROOT, source, ignore=products)
    run(sys.executable, "-m", "build", cwd=source)
    [built] = source.glob("dist/*.whl")
    return built


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty environment")
    run(sys.executable, "-m", "venv", "--without-pip", ".", cwd=folder)
    interpreter = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", interpreter]
    run(*pip, "install", "--no-compile", wheel, "pytest", cwd=folder)
    return interpreter


def test_the_wheel_is_small_and_typed(wheel):
    assert wheel.stat().st_size < 3_000_000
    assert {"tilewright/py.typed", "tilewright/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())


def test_the_readmes_example_runs(python, tmp_path):
    code = manual.python_before_torch("README.md")
    assert "assert" in code
    (tmp_path / "example.py").write_text(code)
    run(python, "example.py", cwd=tmp_path)


def test_pytest_finds_the_plugin_by_itself(python, tmp_path):
    shutil.copy(ROOT / "examples" / "test_model.py", tmp_path)
    assert "3 passed" in run(python, "-m", "pytest", "--tw-backend", "sim", cwd=tmp_path)


def test_a_wheel_exports_what_a_checkout_does(python, tmp_path):
    export = "-m", "tilewright", "export", f"{ROOT}/examples/export/model.py:classify", "-o"
    run(python, *export, "wheel", cwd=tmp_path)
    run(sys.executable, *export, "checkout", cwd=tmp_path)
    assert (tmp_path / "wheel/classify.c").read_text() == (
        tmp_path / "checkout/classify.c"
    ).read_text()
