"""Work in other threads. An executor would refuse it once the main thread has ended."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import Future

Result = TypeVar("Result")


def start_thread(work: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Nothing waits for the thread but the future, so Ctrl-C need not either."""
    from concurrent.futures import Future

    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="tilewright", daemon=True).start()
    except RuntimeError:  # Python 3.12 starts none in an `atexit` handler
        run()
    return future
