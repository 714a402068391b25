"""What `make gpu-check` runs: every check that needs a real GPU, the most telling first.

    python tests/gpu_check.py [PART ...]

Each part is a process of its own, and is stopped short of five minutes. Its output goes to a log,
and its outcome to results.md, which is written before and after each part and so survives a hang.
Both are in $OUT, or else in build/gpu-check.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
SECONDS = float(os.environ.get("GPU_CHECK_SECONDS", 280))
PYTHON = sys.executable
HAS_TORCH = "import sys, torch; sys.exit(not torch.cuda.is_available())"


class Part(NamedTuple):
    command: list[str]
    needs_torch: bool = False


def tests(*paths, needs_torch=False):
    """A test that hangs has its stack printed, and the others go on in their own processes."""
    options = "-v --tb=short -p no:cacheprovider -o faulthandler_timeout=60 --backend cuda"
    workers = [] if needs_torch else ["-n", "auto", "--maxprocesses", "8"]
    paths = [f"tests/{path}" for path in paths]
    return Part([PYTHON, "-m", "pytest", *options.split(), *workers, *paths], needs_torch)


def sanitizer(tool):
    """It follows the processes that `doctor` starts, so it sees every path."""
    script = '"$0" -m tilewright doctor && "$0" examples/demo.py --backend cuda --small'
    options = ["--tool", tool, "--target-processes", "all", "--error-exitcode", "1"]
    return Part(["compute-sanitizer", *options, "sh", "-c", script, PYTHON])


def speed(*groups):
    return Part([PYTHON, "benchmarks/gpu_speed.py", *groups], needs_torch=True)


PARTS = {
    "doctor": Part([PYTHON, "-m", "tilewright", "doctor"]),
    "demo": Part([PYTHON, "examples/demo.py", "--backend", "cuda", "--small"]),
    "ptx": tests("ptx"),
    "memcheck": sanitizer("memcheck"),
    "matmul": speed("matmul"),
    "attention": speed("attention"),
    "streaming": speed("streaming", "launch"),
    "language": tests("language", "math", "test_examples.py", "test_random_programs.py"),
    "tensor": tests("tensor", "launch"),
    "libraries": tests(
        "integration/test_pytorch.py", "integration/test_other_arrays.py", needs_torch=True
    ),
    "racecheck": sanitizer("racecheck"),
    "synccheck": sanitizer("synccheck"),
    "predictions": Part([PYTHON, "benchmarks/predictions.py"], needs_torch=True),
}


def obstacle_to(part):
    if not shutil.which(part.command[0]):
        return f"not run: there is no {part.command[0]}"
    if (
        part.needs_torch
        and subprocess.run([PYTHON, "-c", HAS_TORCH], capture_output=True).returncode
    ):
        return "not run: it needs PyTorch with CUDA"
    return None


def run(part, log):
    output = {"stdout": log, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(part.command, cwd=ROOT, start_new_session=True, **output)
    try:
        status = process.wait(SECONDS)
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
    return f"failed with status {status}" if status else "passed"


def main(names):
    if unknown := set(names) - set(PARTS):
        sys.exit(f"there is no part {unknown.pop()!r}; the parts are {' '.join(PARTS)}")
    folder = Path(os.environ.get("OUT", ROOT / "build" / "gpu-check"))
    folder.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with (
        open(folder / "results.md", "a", buffering=1) as results,
        open(folder / "output.log", "a", buffering=1) as log,
    ):
        for name in names or PARTS:
            start = time.monotonic()
            results.write(f"- {name}: ")
            results.flush()
            log.write(f"\n==== {name} ====\n")
            outcomes.append(obstacle_to(PARTS[name]) or run(PARTS[name], log))
            line = f"{outcomes[-1]} ({time.monotonic() - start:.0f} s)"
            results.write(line + "\n")
            print(f"{name}: {line}", flush=True)
    print(f"The output is in {folder}")
    return any(outcome != "passed" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
