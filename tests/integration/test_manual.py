"""The manual's examples that need PyTorch, or that are commands."""

import manual
import pytest

WITH_TORCH = [page for page in manual.PAGES if "import torch" in manual.python_of(page)]


@pytest.mark.parametrize("page", WITH_TORCH)
def test_the_code_in_a_page_runs(page, tmp_path):
    manual.run_python(manual.python_of(page), tmp_path)


@pytest.mark.parametrize("page", [page for page in manual.PAGES if manual.commands_of(page)])
def test_the_commands_in_a_page_run(page, tmp_path):
    manual.run_commands(page, tmp_path)
