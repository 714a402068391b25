"""The disk cache: files named by a hash of everything that shaped them.

An entry is written under another name and then renamed, so readers see all of it or none. Its name
ends with a digest of its key and contents, which is checked before each use. The file itself is
left as it was given, since macOS checks a library's signature. Entries are spread over 256 folders
that are trimmed one at a time, so storing one never reads the whole cache. The cache only saves
time: whatever goes wrong with it counts as a miss.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

_MOST_BYTES = 512 << 20
_FOLDER_COUNT = 256


def directory(kind: str = "kernels") -> Path:
    """Where the entries are, or another kind of file beside them. It may not exist yet."""
    root = os.environ.get("TILEWRIGHT_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("tilewright")
    return Path(root, f"{kind}-{os.geteuid()}").absolute()


def make_key(parts: Iterable[object]) -> str:
    return hashlib.sha256(ascii(list(parts)).encode()).hexdigest()


def readable_directories(kind: str = "kernels") -> dict[int, Path]:
    """By owner: our own, and then root's, which usually builds the image that another user runs."""
    found = {os.geteuid(): directory(kind)}
    found.setdefault(0, directory(kind).with_name(f"{kind}-0"))
    return found


def find(prefix: str) -> Path | None:
    """An undamaged file that was stored under a key that starts with `prefix`."""
    roots = readable_directories().items()
    paths = (path for user, root in roots for path in _listing(root, user, prefix))
    return next(filter(_is_intact, paths), None)


def _listing(root: Path, user: int, prefix: str) -> list[Path]:
    with contextlib.suppress(OSError):
        folder = _private(root, user) / prefix[:2]
        return [folder / name for name in sorted(os.listdir(folder)) if name.startswith(prefix)]
    return []


def _is_intact(path: Path) -> bool:
    with contextlib.suppress(OSError):
        if path.name == _entry_name(path.stem, path.read_bytes()):
            with contextlib.suppress(OSError):
                os.utime(path)
            return True
    return False


def store(key: str, contents: bytes) -> Path | None:
    """Publish an entry and return its file, or None if the cache cannot take it."""
    with contextlib.suppress(OSError):
        directory().mkdir(0o700, parents=True, exist_ok=True)
        folder = _private(directory(), os.geteuid()) / key[:2]
        folder.mkdir(0o700, exist_ok=True)
        _trim(folder, _MOST_BYTES // _FOLDER_COUNT - len(contents))
        return publish(folder / _entry_name(key, contents), contents)
    return None


def publish(path: Path, contents: bytes) -> Path:
    """Write a private file so that readers see all of it or none."""
    draft = path.with_name(f"draft-{os.urandom(8).hex()}")
    try:
        draft.touch(0o600, exist_ok=False)
        draft.write_bytes(contents)
        return draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _entry_name(key: str, contents: bytes) -> str:
    return f"{key}.{hashlib.sha256(key.encode() + contents).hexdigest()[:32]}"


def _private(root: Path, user: int) -> Path:
    """Entries are code that we will run, so nobody but their owner may be able to write them."""
    status = root.stat()
    if status.st_uid != user or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"{root} is not private")
    return root


def _trim(folder: Path, room: int) -> None:
    """Keep the most recently used files that fit. Drafts of killed writers age out too."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
