import numpy as np
import numpy.typing as npt

# The bytes, whether they are an array's, and the description of a tensor map over them.
_Argument = tuple[npt.NDArray[np.uint8], bool, tuple[int, int, bytes, bytes, bytes] | None]

def simulate(
    ptx: str,
    target: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    shared_bytes: int,
    arguments: tuple[_Argument, ...],
    dependents: int = 0,
    /,
) -> None: ...
def simulator_counters() -> tuple[int, int, int]: ...
