"""Tuning results on disk: one small JSON file for each trial, as docs/tuning.md describes.

They cost minutes to make, so they lie beside the compile cache and are never trimmed with it. Every
later release must read each version of the format.
"""

from __future__ import annotations

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from . import cache

_VERSION = 1


def _read(path: Path) -> dict[str, Any]:
    """A file that is missing or damaged says nothing."""
    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def _is_time(value: object) -> bool:
    return isinstance(value, (int, float)) and 0 <= value < math.inf


def recall(key: str) -> list[float] | None:
    """The sorted seconds that were kept under `key`."""
    folders = cache.readable_directories("tuning").values()
    return next(filter(None, (_seconds_in(folder / f"{key}.json") for folder in folders)), None)


def _seconds_in(path: Path) -> list[float] | None:
    fields = _read(path)
    seconds = fields.get("seconds")
    if fields.get("version") != _VERSION or not isinstance(seconds, list):
        return None
    return sorted(seconds) if seconds and all(map(_is_time, seconds)) else None


def keep(key: str, kernel: str, seconds: list[float]) -> None:
    """A later release's file is left alone, and a folder that cannot be written is no fault."""
    path = cache.directory("tuning") / f"{key}.json"
    version = _read(path).get("version")
    if isinstance(version, int) and version > _VERSION:
        return
    text = json.dumps({"version": _VERSION, "kernel": kernel, "seconds": seconds})
    with contextlib.suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        cache.publish(path, f"{text}\n".encode())
