"""The manual's pages, and running their examples as a reader would."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import warnings
from itertools import takewhile
from pathlib import Path

import tilewright as tw

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]

# Other shell examples install, run this suite, or benchmark for minutes.
_RUNNABLE_COMMANDS = ("tilewright ", "pytest ", "cd examples")
_SHELL_FUNCTIONS = """
tilewright() { "$PYTHON" -m tilewright "$@"; }
pytest() { "$PYTHON" -m pytest "$@"; }
"""


def blocks(page, language):
    text = (ROOT / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def python_of(page):
    return "\n".join(blocks(page, "python"))


def python_before_torch(page):
    """The examples up to the first that needs PyTorch."""
    return "\n".join(takewhile(lambda block: "import torch" not in block, blocks(page, "python")))


def commands_of(page):
    return [block for block in blocks(page, "sh") if block.startswith(_RUNNABLE_COMMANDS)]


def run_python(code, folder):
    """Kernels need their source text, so the code goes in a file."""
    assert "assert" in code, "a page must check what its examples give"
    (folder / "page.py").write_text(code)
    with warnings.catch_warnings():
        warnings.simplefilter("error", tw.TileWarning)
        runpy.run_path(str(folder / "page.py"), run_name="__main__")


def run_commands(page, folder):
    """Beside a copy of examples/, and each Python example that opens with a file's name."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    for block in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", block):
            (folder / name[1]).write_text(block)
    environment = os.environ | {"PYTHON": sys.executable}
    for commands in commands_of(page):
        script = _SHELL_FUNCTIONS + commands
        subprocess.run(["sh", "-ec", script], cwd=folder, env=environment, check=True)
