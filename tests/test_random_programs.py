import pytest
from random_programs.check import Case
from random_programs.pipelines import Pipeline
from toolkit import assemble


@pytest.mark.parametrize("seed", range(100))
def test_a_random_program_matches_numpy(backend, seed):
    Case(seed).check(backend)


@pytest.mark.parametrize("seed", range(25))
def test_ptxas_accepts_a_random_program(seed, tmp_path):
    assert "Compiling entry function" in assemble(Case(seed).ptx(), tmp_path)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_pipeline_matches_numpy(backend, seed):
    Pipeline(seed).check(backend)


@pytest.mark.parametrize("seed", range(20, 40))
def test_ptxas_accepts_a_random_pipeline(seed, tmp_path):
    assert "Compiling entry function" in assemble(Pipeline(seed).ptx(), tmp_path)
