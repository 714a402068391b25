import pytest
from tensor.random_functions.check import Case


@pytest.mark.parametrize("seed", range(100))
def test_a_random_function_matches_numpy(backend, seed):
    Case(seed).check(backend)
