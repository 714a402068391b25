import pytest
from tensor.random_functions.check import Case


@pytest.mark.parametrize("seed", range(100))
def test_a_random_function_matches_numpy(backend, seed):
    Case(seed).check(backend)


def test_a_plan_that_exceeds_shared_memory_without_a_wide_product_is_made_smaller():
    Case(2077).check("sim")
